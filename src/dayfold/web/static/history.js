// One history: what changes each day, in which columns, the space saved, and one key's timeline.

const CHART = { width: 840, height: 220, left: 40, top: 14, bottom: 26 };
const KINDS_OF_CHANGE = ["added", "changed", "removed"];
const MOST_COLUMNS = 10;

const churnWords = (day) => `${day.day}: ${KINDS_OF_CHANGE.map((kind) => `${number(day[kind])} ${kind}`).join(", ")}`;

// A round top for the scale. A few days that dwarf the rest are cut off, or nothing else would show.
function scaleTop(totals) {
  const sorted = totals.filter(Boolean).sort((a, b) => a - b);
  const most = sorted.at(-1) ?? 1, usual = sorted[Math.floor(sorted.length * 0.9)] ?? 1;
  const top = Math.max(2, most > 4 * usual ? 1.5 * usual : most), unit = 10 ** Math.floor(Math.log10(top));
  return [1, 2, 4, 6, 8, 10].find((step) => step * unit >= top) * unit;
}

function churnShapes(days, width, slot) {
  const floor = CHART.height - CHART.bottom, total = (day) => day.added + day.changed + day.removed;
  const top = scaleTop(days.map(total)), tall = (rows) => (rows / top) * (floor - CHART.top);
  const compact = (rows) => rows.toLocaleString("en-US", { notation: "compact" });
  const bar = (day, index) => {
    const x = CHART.left + index * slot, fit = Math.min(1, top / total(day));
    let y = floor;
    const pieces = KINDS_OF_CHANGE.filter((kind) => day[kind]).map((kind) => {
      const height = Math.max(1, tall(day[kind] * fit));
      return svg("rect", { class: kind, x: x + slot * 0.14, width: slot * 0.72, y: (y -= height), height });
    });
    return [pieces, fit < 1 && svg("text", { x: x + slot / 2, y: 10, class: "cut" }, "▲")];
  };
  const every = Math.ceil(110 / slot);
  const tick = (day, index) => (days.length - 1 - index) % every === 0 && (index + 1) * slot > 32 &&
    svg("text", { x: CHART.left + (index + 1) * slot, y: floor + 18 }, day.day);
  const level = (rows) => [
    svg("line", { x1: CHART.left, x2: width, y1: floor - tall(rows), y2: floor - tall(rows) }),
    svg("text", { x: CHART.left - 8, y: floor - tall(rows) + 4 }, compact(rows)),
  ];
  return [[0, top / 2, top].map(level), days.map(bar), days.map(tick)];
}

function churnChart(days) {
  const { width } = CHART, slot = Math.min(48, (width - CHART.left) / days.length);
  const readout = h("output", { id: "readout" });
  const band = svg("rect", { class: "band", y: 0, width: slot, height: CHART.height - CHART.bottom });
  let chosen;
  const choose = (index) => {
    chosen = clamp(index, 0, days.length - 1);
    band.setAttribute("x", CHART.left + chosen * slot);
    readout.textContent = churnWords(days[chosen]);
  };
  choose(Infinity);
  const chart = svg("svg", {
    id: "churn", viewBox: `0 0 ${width} ${CHART.height}`, tabindex: 0, role: "img",
    "aria-label": "Rows added, changed and removed each day. The arrow keys choose a day.",
    onpointermove: (event) => {
      const { left, width: drawn } = chart.getBoundingClientRect();
      choose(Math.floor((((event.clientX - left) * width) / drawn - CHART.left) / slot));
    },
    onkeydown: (event) => {
      if (!MOVES[event.key]?.[1]) return;
      event.preventDefault();
      choose(chosen + MOVES[event.key][1]);
    },
  }, band, churnShapes(days, width, slot));
  const keys = KINDS_OF_CHANGE.map((kind) => h("span", { class: "badge" }, h("i", { class: `swatch ${kind}` }), kind));
  const cut = chart.querySelector(".cut") && h("span", { class: "quiet" }, "▲ cut to fit");
  return [h("div", { class: "keys" }, keys, cut, readout), chart];
}

function columnBars(columns) {
  const changing = columns.filter(([, changes]) => changes), steady = columns.length - changing.length;
  const bar = ([name, changes]) => h("li", {}, h("code", { title: name }, name),
    h("span", {}, h("i", { class: "changed", style: { width: `${(100 * changes) / changing[0][1]}%` } })), number(changes));
  const rest = [changing.length > MOST_COLUMNS && `${number(changing.length - MOST_COLUMNS)} more changed less`,
    steady && `${counted(steady, "tracked column")} never changed`];
  return [h("ul", { id: "columns" }, changing.slice(0, MOST_COLUMNS).map(bar)),
    h("p", { class: "quiet" }, rest.filter(Boolean).join(" · "))];
}

function figures({ dumps, rows_in_dumps: rows, bytes_in_dumps: size, versions, open_versions: open }) {
  const figure = (value, name) => h("div", {}, h("b", {}, value), h("span", { class: "quiet" }, name));
  const saved = rows ? Math.floor(Math.max(0, 1 - versions / rows) * 1000) / 10 : 0;
  return h("div", { id: "figures" },
    figure(`${saved}%`, "space saved, counted in rows"),
    figure(number(rows), `rows in ${counted(dumps, "dump")}${size ? `, ${bytes(size)}` : ""}`),
    figure(number(versions), "versions in the history"),
    figure(number(open), "of them current"));
}

function versionsTable({ columns, versions }) {
  if (!versions.length) return empty("The history has no such key.");
  const row = ({ since, until, values, deleted }, index) => {
    const before = versions[index - 1];
    const cell = (value, n) => {
      const text = value ?? h("i", { class: "quiet" }, "NULL");
      return h("td", {}, before && before.values[n] !== value ? h("mark", {}, text) : text);
    };
    const gone = (from, to) => h("tr", { class: "quiet" }, h("td", {}, moment(from)), h("td", {}, to ? moment(to) : "now"),
      h("td", { colspan: columns.length }, "absent"));
    return [
      before?.until && before.until < since && gone(before.until, since),
      deleted ? gone(since, until) : h("tr", {}, h("td", {}, moment(since)), h("td", {}, until ? moment(until) : "now"), values.map(cell)),
      until && index === versions.length - 1 && gone(until),
    ];
  };
  return table(["From", "Until", ...columns], versions.map(row));
}

function keyTimeline(node, key, served) {
  if (!served) {
    return h("p", { class: "quiet" }, "A saved page holds no rows. Use ", h("code", {}, "dayfold ui"), " or ", h("code", {}, "dayfold trace"), ".");
  }
  const fields = key.map((name) => h("input", { "aria-label": name, placeholder: name })), found = h("div", { id: "versions" });
  const look = (event) => {
    event.preventDefault();
    fill(found, later(ask("trace", [["node", node.name], ...fields.map(({ value }) => ["key", value])]), versionsTable));
  };
  return [h("form", { onsubmit: look }, fields, h("button", {}, "Trace")), found];
}

function historyPanel(node, churn, served) {
  if (churn.trouble && !churn.days) return h("p", { class: "notice" }, churn.trouble);
  const [first, ...days] = churn.days;
  const card = (width, title, ...content) => h("div", { class: `card padded ${width}` }, part(title, content));
  return h("div", { class: "panel" },
    churn.trouble && h("p", { class: "notice wide" }, churn.trouble),
    h("div", { class: "card padded wide" }, figures(churn)),
    card("", "Rows added, changed and removed", days.length > 0 && churnChart(days),
      first && h("p", { class: "quiet" }, `It began on ${first.day} with ${counted(first.added, "row")}.`)),
    card("", "Columns that change most", columnBars(churn.columns)),
    card("wide", "One key's timeline", keyTimeline(node, churn.key, served)));
}

function historiesView(nodes, page) {
  const histories = nodes.filter((node) => node.kind === "history");
  if (!histories.length) return empty("There is no history here.");
  const node = histories.find(({ name }) => name === page.subject) ?? histories[0];
  const link = (each) => h("a", {
    id: `history-${each.index}`, href: `#histories/${encodeURIComponent(each.name)}`, "aria-current": each === node || null,
  }, each.name);
  return h("div", {}, h("nav", { id: "history-list", "aria-label": "Histories" }, histories.map(link)),
    later(page.project.about("churn", node), (churn) => historyPanel(node, churn, page.project.served)));
}
