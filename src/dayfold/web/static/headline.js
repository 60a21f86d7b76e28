// Complete through which day, and what needs attention.

const FIRST_ITEMS = 4;
const RECENT_DAYS = 7; // for which a breaking schema change is news

function recentBreaks(project, node) {
  return node.changes.filter((change) => change.breaking && dayOf(change.day) > project.last - RECENT_DAYS);
}

const needsAttention = (project, node) => node.problems.length > 0 || recentBreaks(project, node).length > 0;

function attentionItems(project) {
  const items = [];
  for (const node of project.nodes) {
    for (const [state, stretches] of Map.groupBy(node.problems, (stretch) => stretch.state)) {
      const [{ first, last, reason }] = stretches;
      const more = sum(stretches.slice(1).map((other) => other.last - other.first + 1));
      const when = span(first, last) + (more ? ` and ${counted(more, "more day")}` : "");
      const isEcho = node.depends_on.some((name) => stretchOn(project.named.get(name), last)?.state === state);
      const isCause = state === "failed" || state === "held" || !(isEcho || state === "blocked");
      items.push({ node, state, day: last, when, why: reason || STATES[state], rank: gravity(state) + !isCause * 10 });
    }
    const breaks = recentBreaks(project, node);
    if (breaks.length) {
      const day = dayOf(breaks.at(-1).day);
      const why = `Breaking: ${breaks.map((change) => `${change.subject} ${change.what}`).join(", ")}`;
      items.push({ node, state: "drift", day, when: iso(day), why, rank: 9 });
    }
  }
  return items.sort((a, b) => a.rank - b.rank);
}

function verdict(project, items) {
  const { complete_through: through, due, nodes } = project;
  const behind = through == null ? null : Math.max(0, due - through);
  const troubled = new Set(items.filter(({ state }) => state !== "running").map(({ node }) => node)).size;
  const grave = items.find(({ state }) => state === "failed")?.state ?? (behind === 0 ? "done" : "waiting");
  const lag = behind ? `${counted(behind, "day")} behind` : "Up to date";
  const title = through == null ? "No day is complete yet" : `Complete through ${spoken(through)}`;
  const attention = troubled ? `${troubled} of ${counted(nodes.length, "node")} need${troubled > 1 ? "" : "s"} attention`
    : "Nothing needs attention";
  const words = [behind != null && lag, behind !== 0 && due != null && `${spoken(due)} is due`, attention];
  return h("div", { class: "verdict" }, symbol(grave),
    h("div", {}, h("h1", {}, title), h("p", { class: "quiet" }, words.filter(Boolean).join(" · "))));
}

function headline(project, page) {
  const items = attentionItems(project);
  const line = ({ node, state, day, when, why }) => h("li", {},
    h("button", { onclick: () => page.open(node, day) },
      badge(state), h("b", {}, node.name), h("span", { class: "when" }, when), h("span", { class: "quiet" }, why)));
  const shown = page.showsAll ? items : items.slice(0, FIRST_ITEMS);
  const toggle = () => {
    page.showsAll = !page.showsAll;
    fill($("headline"), headline(project, page));
    $("more").focus();
  };
  return [
    verdict(project, items),
    items.length > 0 && h("ul", { id: "attention", "aria-label": "Needs attention" }, shown.map(line)),
    items.length > FIRST_ITEMS && h("button", { id: "more", class: "link", onclick: toggle },
      page.showsAll ? "Show fewer" : `Show ${number(items.length - FIRST_ITEMS)} more`),
  ];
}
