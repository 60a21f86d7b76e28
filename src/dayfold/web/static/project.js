// What the page knows: the overview that it came with, and answers from the server or from within the file.

const SETTLING_DAYS = 30;

async function ask(question, parameters = {}) {
  const query = new URLSearchParams(parameters);
  const response = await fetch(`${question}?${query}`).catch(() => {
    throw new Error("dayfold ui is no longer running. This is what it last said.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

// Each answer is packed by itself, so that a large file opens without unpacking any.
function unpacked(element) {
  const packed = Uint8Array.from(atob(element.textContent), (character) => character.charCodeAt(0));
  return new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

class Project {
  #answers = new Map();

  constructor(overview) {
    Object.assign(this, overview);
    for (const name of ["due", "first", "last", "complete_through"]) this[name] = this[name] && dayOf(this[name]);
    this.nodes = overview.nodes.map((node, index) => {
      const stretches = node.stretches.map(([first, last, state, reason]) =>
        ({ first: dayOf(first), last: dayOf(last), state, reason: reason.replace(/^it /, "It ") }));
      // A held dump, or a gap that the node has gone on without, is no news after a while.
      const isSettled = ({ state, last }) =>
        (state === "held" || gravity(state) < gravity(node.state)) && last < this.last - SETTLING_DAYS;
      const problems = stretches.filter((stretch) => !["done", "skipped"].includes(stretch.state) && !isSettled(stretch))
        .sort((a, b) => gravity(a.state) - gravity(b.state) || b.last - a.last);
      const drift = Map.groupBy(node.changes, (change) => dayOf(change.day));
      return { ...node, index, stretches, problems, drift };
    });
    this.named = new Map(this.nodes.map((node) => [node.name, node]));
  }

  // It was asked again and said the same, but a day may have been built again meanwhile.
  confirm(at) {
    this.at = at;
    this.#answers.clear();
  }

  about(question, node) {
    const id = `${question}-${node.index}`;
    if (!this.#answers.has(id)) {
      const answer = this.served ? ask(question, { node: node.name }) : unpacked($(id));
      answer.catch(() => this.#answers.delete(id));
      this.#answers.set(id, answer);
    }
    return this.#answers.get(id);
  }
}

function stretchOn(node, day) {
  return node.stretches.find(({ first, last }) => first <= day && day <= last);
}
