// Nodes by days. Only the cells in view exist, so the number of days and nodes costs nothing.

const NARROWEST = 26, WIDEST = 44, ROW = 30, HEAD = 46, EDGE = 12, MARGIN = 3;
const MOVES = {
  ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0],
  PageUp: [0, -28], PageDown: [0, 28], Home: [0, -Infinity], End: [0, Infinity],
};

class Grid {
  #drawn = "";

  constructor(project, nodes, page) {
    Object.assign(this, { project, nodes, page, days: project.last - project.first + 1 });
    const longest = Math.max(...nodes.map((node) => node.name.length));
    this.names = Math.round(clamp(longest * 7.5 + 110, 130, Math.min(400, innerWidth * 0.4)));
    this.sheet = h("div", { class: "sheet", style: { height: px(HEAD + nodes.length * ROW + 8) } });
    this.sheet.style.setProperty("--names", px(this.names));
    this.element = h("div", {
      id: "grid", role: "grid", tabindex: 0, "aria-label": "Nodes by days", "aria-readonly": true,
      "aria-rowcount": nodes.length + 1, "aria-colcount": this.days + 1,
      onscroll: () => this.draw(), onkeydown: (event) => this.#pressed(event), onclick: (event) => this.#clicked(event),
    }, this.sheet);
    this.cursor = { row: 0, day: project.last };
    new ResizeObserver(() => this.#resized()).observe(this.element);
  }

  // Once it is on the page: look where `earlier` did, or at the newest days.
  start(earlier) {
    const { element } = this;
    this.#fit();
    element.scrollLeft = earlier && !earlier.isAtEnd ? earlier.left : element.scrollWidth;
    element.scrollTop = earlier?.top ?? 0;
    if (earlier) this.#place(earlier.cursor.row, earlier.cursor.day);
    this.draw();
  }

  reveal(node, day) {
    const { element } = this;
    this.#resized();
    this.#place(this.nodes.indexOf(node), day);
    const left = (this.cursor.day - this.project.first) * this.step, top = this.cursor.row * ROW;
    const room = element.clientWidth - this.names - this.step - EDGE;
    const nearest = clamp(element.scrollLeft, left - room, left);
    element.scrollLeft = Math.abs(nearest - element.scrollLeft) > 2 * this.step ? left - room / 2 : nearest;
    element.scrollTop = clamp(element.scrollTop, top + ROW + 8 + HEAD - element.clientHeight, top);
    this.draw();
  }

  draw() {
    const { scrollLeft, scrollTop, clientWidth, clientHeight, scrollWidth, isConnected } = this.element;
    if (!isConnected) return;
    Object.assign(this, { left: scrollLeft, top: scrollTop, isAtEnd: scrollLeft + clientWidth > scrollWidth - 2 });
    const within = (start, length, step, count) => {
      const first = Math.max(0, Math.floor(start / step) - MARGIN);
      const end = Math.min(count, Math.ceil((start + length) / step) + MARGIN);
      return Array.from({ length: end - first }, (_, index) => first + index);
    };
    const rows = within(scrollTop, clientHeight - HEAD, ROW, this.nodes.length);
    const days = within(scrollLeft, clientWidth - this.names, this.step, this.days).map((n) => this.project.first + n);
    const leftmost = this.project.first + Math.ceil(scrollLeft / this.step - 0.2);
    const wanted = [this.step, rows[0], rows.length, leftmost, days[0], days.length].join();
    if (wanted !== this.#drawn) fill(this.sheet, this.#head(days, leftmost), rows.map((row) => this.#row(row, days)));
    this.#drawn = wanted;
    const id = `cell-${this.cursor.row}-${this.cursor.day}`;
    this.sheet.querySelector("[aria-selected]")?.removeAttribute("aria-selected");
    $(id)?.setAttribute("aria-selected", true);
    this.element.setAttribute("aria-activedescendant", id);
  }

  #resized() {
    const { element, width } = this;
    if (!element.isConnected || width === element.clientWidth) return;
    const { left, isAtEnd } = this;
    this.#fit();
    element.scrollLeft = isAtEnd ? element.scrollWidth : left + width - this.width; // the right edge stays
    this.draw();
  }

  // A few days spread out to fill the width.
  #fit() {
    this.width = this.element.clientWidth;
    this.step = clamp(Math.floor((this.width - this.names - EDGE) / this.days), NARROWEST, WIDEST);
    this.sheet.style.width = px(this.names + this.days * this.step + EDGE);
    this.sheet.style.setProperty("--cell", px(this.step - 4));
  }

  #place(row, day) {
    this.cursor = { row: clamp(row, 0, this.nodes.length - 1), day: clamp(day, this.project.first, this.project.last) };
  }

  #at(day) {
    return { style: { right: px((this.project.last - day) * this.step + EDGE) }, "aria-colindex": day - this.project.first + 2 };
  }

  #head(days, leftmost) {
    const column = (day) => {
      const date = dateOf(day), startsMonth = (each) => dateOf(each).getUTCDate() === 1;
      const isNamed = day === leftmost ? ![1, 2].some((n) => startsMonth(day + n)) : day > leftmost && startsMonth(day);
      const kinds = `day ${date.getUTCDay() % 6 ? "" : "weekend"} ${day === this.project.due ? "due" : ""}`;
      return h("div", { role: "columnheader", class: kinds, "aria-label": spoken(day), ...this.#at(day) },
        isNamed && h("b", { class: day > this.project.last - 2 && day !== leftmost ? "edge" : null }, monthOf(day)),
        String(date.getUTCDate()));
    };
    return h("div", { role: "row", class: "head", "aria-rowindex": 1 },
      h("div", { role: "columnheader", class: "name quiet" }, counted(this.nodes.length, "node")), days.map(column));
  }

  #row(row, days) {
    const node = this.nodes[row];
    const cell = (day) => {
      const state = stretchOn(node, day)?.state, changes = node.drift.get(day);
      const mark = changes ? (changes.some((change) => change.breaking) ? " marked breaking" : " marked") : "";
      const drift = changes ? `, ${counted(changes.length, "schema change")}` : "";
      const words = `${node.name}, ${iso(day)}: ${state ?? "nothing expected"}${drift}`;
      return h("div", {
        id: `cell-${row}-${day}`, role: "gridcell", class: `cell symbol ${state ?? "none"}${mark}`,
        title: words, "aria-label": words, ...this.#at(day),
      });
    };
    return h("div", { role: "row", class: "row", "aria-rowindex": row + 2, style: { top: px(HEAD + row * ROW) } },
      h("div", { role: "rowheader", class: "name", id: `name-${row}-${this.project.last}`, title: node.name },
        h("span", {}, node.name), h("small", {}, node.kind)),
      days.map(cell));
  }

  #clicked(event) {
    const [, row, day] = event.target.closest(".cell, .name")?.id.match(/^\w+-(\d+)-(.+)/) ?? [];
    if (row) this.page.open(this.nodes[row], +day);
  }

  #pressed(event) {
    const move = MOVES[event.key], opens = event.key === "Enter" || event.key === " ";
    if (!(move || opens) || event.altKey || event.metaKey) return;
    event.preventDefault();
    if (move) this.#place(this.cursor.row + move[0], this.cursor.day + move[1]);
    const node = this.nodes[this.cursor.row];
    if (opens || this.page.opened) this.page.open(node, this.cursor.day);
    else this.reveal(node, this.cursor.day);
  }
}

function legend() {
  const mark = (kinds, word) => h("li", {}, h("span", { class: "badge" }, symbol(`none ${kinds}`), word));
  return h("ul", { id: "legend", "aria-label": "Legend" },
    Object.entries(STATES).reverse().map(([state, meaning]) => h("li", { title: meaning }, badge(state))),
    mark("marked", "schema change"), mark("marked breaking", "breaking change"));
}
