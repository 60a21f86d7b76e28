// The page as a whole: its views, the details beside them, and keeping up with the server.

const RUNNING_SECONDS = 3, IDLE_SECONDS = 15, FRESH_SECONDS = 3;
const VIEWS = { days: daysView, lineage: lineageView, histories: historiesView, drift: driftView };

function daysView(nodes, page) {
  if (page.project.first == null) return empty("There are no days yet. Once a dump has arrived, run: dayfold run");
  page.grid = new Grid(page.project, nodes, page);
  return h("div", { class: "card" }, page.grid.element, legend());
}

class Page {
  opened = null; // the node's name and the day in the details
  #timer; #isAsking; #said; #opener;

  constructor(overview) {
    $("filter").oninput = $("only-trouble").onchange = () => this.#drawView();
    $("refresh").onclick = () => this.#refresh();
    addEventListener("hashchange", () => this.#follow());
    addEventListener("keydown", (event) => this.#pressed(event));
    this.#take(overview);
    this.#follow();
    if (!overview.served) return;
    $("refresh").hidden = false;
    const refreshIfOld = () => Date.now() - Date.parse(this.project.at) > FRESH_SECONDS * 1000 && this.#refresh();
    addEventListener("focus", refreshIfOld);
    document.addEventListener("visibilitychange", refreshIfOld);
    refreshIfOld();
  }

  open(node, day) {
    if (!$("detail").contains(document.activeElement)) this.#opener = document.activeElement;
    this.opened = { name: node.name, day };
    this.#drawDetail();
    history.replaceState(null, "", this.#address());
    if (this.view === "days" && this.grid?.nodes.includes(node)) this.grid.reveal(node, day);
    if (document.activeElement.id !== "grid") $("detail").focus();
  }

  close() {
    this.opened = null;
    this.#drawDetail();
    history.replaceState(null, "", this.#address());
    (this.#opener?.isConnected ? this.#opener : $("grid"))?.focus();
  }

  #address() {
    const parts = this.opened ? [this.opened.name, iso(this.opened.day)] : [];
    return `#${[this.view, ...parts].map(encodeURIComponent).join("/")}`;
  }

  // The address is #view, #histories/node or #view/node/day.
  #follow() {
    const [view, subject, day] = location.hash.slice(1).split("/").map((text) => new URLSearchParams(`t=${text}`).get("t"));
    Object.assign(this, { view: Object.hasOwn(VIEWS, view) ? view : "days", subject, opened: null });
    for (const tab of $("tabs").children) tab.ariaCurrent = tab.hash === `#${this.view}` ? "page" : null;
    this.#drawDetail();
    this.#drawView();
    const node = this.project.named.get(subject);
    if (node && day && Number.isInteger(dayOf(day))) this.open(node, dayOf(day));
  }

  #pressed(event) {
    if (event.key === "Escape" && this.opened) this.close();
    if (event.key === "/" && !event.target.matches("input")) {
      event.preventDefault();
      $("filter").focus();
    }
  }

  // Returns whether it says anything new. If not, nothing is drawn again under the reader's hands.
  #take(overview) {
    const said = JSON.stringify({ ...overview, at: null }), isNews = said !== this.#said;
    this.#said = said;
    if (isNews) this.project = new Project(overview);
    const { project } = this;
    project.confirm(overview.at);
    const time = new Date(overview.at).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short" });
    $("as-of").textContent = `${overview.served ? "As of" : "Saved"} ${time}`;
    this.#warn("");
    this.#schedule();
    if (isNews) {
      $("project").textContent = project.name;
      $("target").textContent = project.target;
      fill($("headline"), headline(project, this));
      document.title = `${project.name}: ${document.querySelector("h1").textContent}`;
    }
    return isNews;
  }

  #schedule() {
    const { served, nodes, is_local: isLocal } = this.project;
    const isRunning = nodes.some(({ problems }) => problems.some(({ state }) => state === "running"));
    clearTimeout(this.#timer);
    // A warehouse bills for being asked, so it is asked only when someone comes to look.
    if (!served || !(isLocal || isRunning)) return;
    this.#timer = setTimeout(() => this.#refresh(), (isRunning ? RUNNING_SECONDS : IDLE_SECONDS) * 1000);
  }

  #warn(trouble) {
    Object.assign($("trouble"), { textContent: trouble, hidden: !trouble });
  }

  async #refresh() {
    if (this.#isAsking || document.hidden) return;
    this.#isAsking = true;
    $("as-of").textContent += " · refreshing…";
    try {
      if (this.#take(await ask("overview"))) {
        this.#drawDetail();
        if (!document.activeElement.closest("form")) this.#drawView();
      }
    } catch (error) {
      $("as-of").textContent = $("as-of").textContent.split(" · ")[0];
      this.#warn(error.message);
      this.#schedule();
    } finally {
      this.#isAsking = false;
    }
  }

  #drawView() {
    const { project, grid: earlier } = this, focused = document.activeElement.id;
    const words = $("filter").value.toLowerCase().split(/\s+/);
    const nodes = project.nodes.filter((node) => {
      const text = [node.name, node.kind, node.owner, ...node.tags].join(" ").toLowerCase();
      return words.every((word) => text.includes(word)) && (!$("only-trouble").checked || needsAttention(project, node));
    });
    fill($("view"), nodes.length ? VIEWS[this.view](nodes, this) : empty("No node matches."));
    if (this.grid !== earlier) this.grid.start(earlier);
    $(focused)?.focus({ preventScroll: true });
  }

  #drawDetail() {
    const node = this.project.named.get(this.opened?.name);
    fill($("detail"), node && detail(node, this.opened.day, this)).hidden = !node;
  }
}

new Page(JSON.parse($("overview").textContent));
