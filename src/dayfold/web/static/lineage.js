// Lineage from left to right, with the days that each node reads.

const BOX = 200, GAP = 170, LABEL = 108, PORT = 20, PAD = 20;

function readWords({ operation, days, days_back: back }) {
  if (back) return `last ${counted(back, "day")}`;
  if (days.length) return counted(sum(days.map(([first, last]) => dayOf(last) - dayOf(first) + 1)), "fixed day");
  const words = {
    partition_run_id: "same day", most_recent: "newest day", as_of: "as of the day", all_partitions: "all days",
    source: "each day", depends_on: "runs after",
  };
  return words[operation] ?? "whole table";
}

// A box for each node and outside table, in dependency order, with its edges.
function boxesOf(project) {
  const boxes = new Map();
  for (const node of project.nodes) {
    const unread = node.depends_on.filter((name) => !node.inputs.some((input) => input.node === name));
    const inputs = [...node.inputs, ...unread.map((name) => ({ node: name, operation: "depends_on", days: [] }))];
    const edges = inputs.map((input) => {
      const id = input.node ?? `outside ${input.table}`;
      if (!input.node && !boxes.has(id)) boxes.set(id, { name: input.table, edges: [] });
      return { from: boxes.get(id), input };
    });
    boxes.set(node.name, { name: node.name, node, edges: edges.filter(({ from }) => from) });
  }
  return [...boxes.values()];
}

// The boxes of these nodes, and all upstream and downstream of them.
function related(boxes, nodes) {
  const above = new Set(boxes.filter((box) => nodes.includes(box.node))), below = new Set(above);
  for (const box of boxes.toReversed()) if (above.has(box)) box.edges.forEach(({ from }) => above.add(from));
  for (const box of boxes) if (box.edges.some(({ from }) => below.has(from))) below.add(box);
  const kept = boxes.filter((box) => above.has(box) || below.has(box));
  for (const box of kept) box.edges = box.edges.filter(({ from }) => above.has(from) || below.has(from));
  return kept;
}

// Columns of boxes. An edge that skips a column has a lane in it, so that it crosses no box.
function columnsOf(boxes) {
  for (const box of boxes) box.column = Math.max(0, ...box.edges.map(({ from }) => from.column + 1));
  const columns = [], put = (box) => (columns[box.column] ??= []).push(box);
  for (const box of boxes) {
    Object.assign(box, { height: Math.max(52, box.edges.length * PORT + 12), lanes: [] });
    put(box);
    for (const edge of box.edges) {
      const { from } = edge;
      for (let column = from.column + 1 + from.lanes.length; column < box.column; column++) {
        from.lanes.push({ column, height: 0, edges: [{ last: from.lanes.at(-1) ?? from }] });
        put(from.lanes.at(-1));
      }
      edge.lanes = from.lanes.slice(0, box.column - from.column - 1);
      edge.last = edge.lanes.at(-1) ?? from;
    }
  }
  return columns;
}

// Each box goes as near as it can to the middle of its neighbours: to the right, back, and to the right again.
function arrange(columns) {
  const middle = (box) => box.top + box.height / 2;
  const settle = (column, neighbours) => {
    for (const box of column) {
      const near = neighbours(box);
      box.aim = near.length ? sum(near.map(middle)) / near.length : box.aim ?? 0;
    }
    let bottom = 0;
    for (const box of column.sort((a, b) => a.aim - b.aim)) {
      box.top = Math.max(bottom + PAD, box.aim - box.height / 2);
      bottom = box.top + box.height;
    }
  };
  const rightwards = () => columns.slice(1).forEach((column) => settle(column, (box) => box.edges.map(({ last }) => last)));
  settle(columns[0], () => []);
  rightwards();
  settle(columns[0], (box) => (columns[1] ?? []).filter((next) => next.edges.some(({ last }) => last === box)));
  rightwards();
  const spare = Math.min(...columns.flat().map((box) => box.top)) - PAD;
  for (const box of columns.flat()) {
    box.top -= spare;
    Object.assign(box, { left: PAD + box.column * (BOX + GAP), middle: middle(box) });
  }
}

function edgeShapes(box) {
  return box.edges.sort((a, b) => a.last.middle - b.last.middle).map(({ from, lanes, input }, index) => {
    const port = box.middle + (index - (box.edges.length - 1) / 2) * PORT;
    let x = from.left + BOX, y = from.middle, path = `M${x} ${y}`;
    for (const [left, level, right] of [...lanes.map((l) => [l.left - LABEL, l.middle, l.left + BOX]), [box.left - LABEL, port, box.left]]) {
      path += `C${(x + left) / 2} ${y} ${(x + left) / 2} ${level} ${left} ${level}H${right}`;
      [x, y] = [right, level];
    }
    const exact = input.days.length ? `: ${daysRead(input)}` : "";
    return svg("g", {}, svg("title", {}, `${box.name} reads ${from.name}${exact}`),
      svg("path", { d: `${path}m-6 -4l6 4l-6 4` }), svg("text", { x: box.left - 12, y: port - 5 }, readWords(input)));
  });
}

function boxElement({ node, name, left, top, height }, page) {
  const style = { left: px(left), top: px(top), width: px(BOX), height: px(height) };
  if (!node) return h("div", { class: "box outside", style, title: name }, h("b", {}, name), h("small", {}, "external"));
  const day = node.problems[0]?.last ?? node.stretches.at(-1)?.last ?? page.project.last;
  return h("button", { class: "box", style, title: name, onclick: () => day != null && page.open(node, day) },
    h("b", {}, name), h("small", {}, node.kind, badge(node.state)));
}

function lineageView(nodes, page) {
  const boxes = related(boxesOf(page.project), nodes), columns = columnsOf(boxes);
  arrange(columns);
  const width = columns.length * (BOX + GAP) - GAP + 2 * PAD;
  const height = Math.max(...columns.flat().map((box) => box.top + box.height)) + PAD;
  return h("div", { id: "graph", class: "card" },
    h("div", { class: "sheet", style: { width: px(width), height: px(height) } },
      svg("svg", { width, height }, boxes.map(edgeShapes)),
      columns.flat().filter((box) => box.name).map((box) => boxElement(box, page))));
}
