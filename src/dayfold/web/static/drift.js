// The drift log as a timeline, newest first.

const SIGNS = { ADDED: "+", REMOVED: "−", MODIFIED: "~" };
const FIRST_STOPS = 200;

function changeLine(change) {
  const type = change.change_type === "MODIFIED" ? null : change.new_type ?? change.old_type;
  const words = [change.what, type && `(${type})`, change.renamed_from && `and looks like ${change.renamed_from} renamed`];
  return h("li", {},
    h("i", { class: `sign ${change.change_type.toLowerCase()}`, "aria-hidden": true }, SIGNS[change.change_type]),
    h("code", {}, change.subject), " ", h("span", { class: "quiet" }, words.filter(Boolean).join(" ")), " ",
    change.breaking && h("span", { class: "chip alarm" }, "breaking"));
}

function driftView(nodes, page) {
  const events = nodes.flatMap((node) => [...node.drift].map(([day, changes]) => ({ node, day, changes })));
  if (!events.length) return empty("No schema change is logged.");
  const days = [...Map.groupBy(events, ({ day }) => day)].sort(([a], [b]) => b - a);
  const stop = ([day, those]) => h("li", { class: those.some((e) => e.changes.some((c) => c.breaking)) ? "breaking" : null },
    h("time", { datetime: iso(day) }, spoken(day)),
    h("div", {}, those.map(({ node, changes }) => h("div", {},
      h("button", { class: "link", onclick: () => page.open(node, day) }, node.name),
      h("ul", { class: "changes" }, changes.map(changeLine))))));
  const list = h("ol", { id: "timeline" }, days.slice(0, FIRST_STOPS).map(stop));
  const showAll = ({ target }) => {
    fill(list, days.map(stop));
    target.remove();
  };
  return h("div", { class: "card padded" }, list,
    days.length > FIRST_STOPS && h("button", { onclick: showAll }, "Show earlier changes"));
}
