// One day of one node.

const MOST_FILES = 50;
const SYMBOL_OF = { retracted: "held", dropped: "missing", checked: "done", unchanged: "done" };

const part = (title, ...content) => h("section", {}, h("h3", {}, title), content);
const facts = (pairs) => h("dl", {}, pairs.filter(([, value]) => value).map(([name, value]) =>
  h("div", {}, h("dt", {}, name), h("dd", {}, value))));
const recorded = (attempt) => attempt.recorded_at && `${moment(attempt.recorded_at)} UTC`;
const daysRead = (input) => input.days.map(([first, last]) => span(dayOf(first), dayOf(last))).join(", ");

function copyable(text, what, shown = text) {
  const copy = async ({ target }) => {
    await navigator.clipboard.writeText(text);
    target.textContent = "Copied";
  };
  return h("div", { class: "code" }, h("pre", {}, shown), h("button", { onclick: copy, "aria-label": `Copy ${what}` }, "Copy"));
}

function offers(node, day, { state }) {
  const on = iso(day), canForce = state === "done" && (node.kind === "feed" || node.kind === "step");
  const force = canForce ? " --force" : "";
  if (!node.per_day) return [["Build it again", force]];
  const behind = node.problems.filter((each) => each.state !== "held" && each.state !== "running");
  const first = Math.min(...behind.map((each) => each.first)), last = Math.max(...behind.map((each) => each.last));
  return [
    [canForce ? "Rerun this day" : "Run this day", ` --day ${on}${force}`],
    state === "held" && node.kind === "history" &&
      ["Take in an empty, shrunken or retracted dump as it is", ` --day ${on} --accept ${on}`],
    first < last ? ["Backfill what is not done", ` --from ${iso(first)} --to ${iso(last)}`]
      : ["Backfill from this day on", ` --from ${on}${force}`],
  ].filter(Boolean);
}

function commands(node, day, stretch) {
  return offers(node, day, stretch).map(([title, options]) => {
    const command = node.run + options;
    const unbroken = command.split(" ").map((word, index) => [index && " ", h("span", { class: "word" }, word)]);
    return part(title, copyable(command, `the command: ${title}`, unbroken));
  });
}

function lastAttempt(attempt, stretch, page) {
  const { files, inputs, sql, columns } = attempt, hasRows = page.project.named.get(attempt.node).has_table;
  const input = (each) => {
    const node = page.project.named.get(each.node), newest = each.days.at(-1)?.[1];
    const name = node && newest ? h("button", { class: "link", onclick: () => page.open(node, dayOf(newest)) }, node.name)
      : h("b", {}, each.node ?? each.table);
    return h("li", {}, name, " ", h("span", { class: "quiet" }, daysRead(each) || "whole table"));
  };
  return [
    part(`Last attempt: ${attempt.status}`,
      !stretch?.reason.includes(attempt.reason.slice(1)) && attempt.reason && h("pre", { class: "reason" }, attempt.reason),
      facts([
        ["Dump", moment(attempt.day).length > 10 && moment(attempt.day)],
        ["Rows", (attempt.rows > 0 || attempt.status === "done") && hasRows && number(attempt.rows)],
        ["Read", attempt.size && bytes(attempt.size)],
        ["Took", duration(attempt.seconds)],
        ["Finished", recorded(attempt)],
        ["Commit", attempt.commit && h("code", { title: attempt.commit }, attempt.commit.replace(/^(\w{10})\w+/, "$1"))],
      ])),
    files.length > 0 && part(counted(files.length, "file"), h("ul", { class: "files" },
      files.slice(0, MOST_FILES).map((file) => h("li", {}, h("code", {}, file))),
      files.length > MOST_FILES && h("li", { class: "quiet" }, `and ${number(files.length - MOST_FILES)} more`))),
    inputs.length > 0 && part("Days read", h("ul", {}, inputs.map(input))),
    sql && part("SQL", copyable(sql, "the SQL")),
    columns.length > 0 && h("details", {}, h("summary", {}, counted(columns.length, "column")),
      h("ul", {}, columns.map(([name, type]) => h("li", {}, h("code", {}, name), " ", h("span", { class: "quiet" }, type))))),
  ];
}

function earlierAttempts(attempts) {
  const line = (attempt) => h("li", {},
    badge(SYMBOL_OF[attempt.status] ?? attempt.status, attempt.status), " ",
    h("span", { class: "quiet" }, [
      moment(attempt.day).length > 10 && `dump of ${moment(attempt.day).slice(11)}`,
      recorded(attempt), attempt.rows && counted(attempt.rows, "row"), attempt.commit.slice(0, 10),
    ].filter(Boolean).join(" · ")),
    attempt.reason && h("pre", { class: "reason" }, attempt.reason));
  return attempts.length > 0 && part("Earlier attempts", h("ul", { class: "attempts" }, attempts.map(line)));
}

function detail(node, day, page) {
  const stretch = stretchOn(node, day), changes = node.drift.get(day), isDone = stretch?.state === "done";
  const attempts = (all) => {
    const [last, ...earlier] = all.filter((attempt) => dayOf(attempt.day) === day).reverse();
    return last && [lastAttempt(last, stretch, page), earlierAttempts(earlier)];
  };
  return [
    h("header", {},
      h("div", {}, h("h2", {}, node.name), h("p", { class: "quiet" }, spoken(day))),
      h("button", { onclick: () => page.close(), "aria-label": "Close the details" }, "Close")),
    h("div", { class: "state" }, stretch ? badge(stretch.state) : "Nothing is expected on this day.",
      stretch?.reason ? h("pre", { class: "reason" }, stretch.reason) : h("p", { class: "quiet" }, STATES[stretch?.state])),
    changes && part("Schema changes", h("ul", { class: "changes" }, changes.map(changeLine))),
    stretch && !isDone && commands(node, day, stretch),
    later(page.project.about("attempts", node), attempts),
    isDone && commands(node, day, stretch),
    part(`About this ${node.kind}`, node.description && h("p", {}, node.description),
      facts([["Table", node.has_table && node.table], ["File", node.path], ["Owner", node.owner], ["Tags", node.tags.join(", ")]])),
  ];
}
