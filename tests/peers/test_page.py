"""The page in a real headless Chromium, by mouse and by keyboard."""

import http.client
import shlex
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

import dayfold
from dayfold.model.events import Statement
from tests.browser import chromium
from tests.shop import Shop, day

pytestmark = pytest.mark.xdist_group("page")

DAYFOLD = Path(sys.executable).with_name("dayfold")
HTML = "<img src=x onerror=alert(1)>"
BREAKOUT = "</script><!--<b>$script"
ODD_STEP = f"{HTML}'s"


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=20_000)
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """It fails the test if a script fails or is refused, a dialog opens, or anything is asked of another address."""
    with browser.new_context(viewport={"width": 1280, "height": 900}, timezone_id="Pacific/Honolulu") as context:
        page, faults = context.new_page(), []
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
        own = ("http://127.0.0.1:", "file:", "data:")
        page.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
        yield page
        assert faults == []


def make_shop(root):
    """Five days with every state but running, and HTML wherever a user's text can stand."""
    shop = Shop(root, settings="end: 2024-01-05\n")
    shop.write("feeds/orders.yml", f"{{owner: '{HTML}', description: '{BREAKOUT}', tags: [sales]}}")
    shop.write("histories/members.yml", "{source: data/members, unique_key: id, skip_bad: true}")
    orders = "{{ get_external_table('raw.orders') }}"
    shop.step("totals", f"select sum(cast(amount as integer)) as total from {orders} -- {BREAKOUT}")
    shop.step("pairs", "select count(*) as n from {{ get_external_table('totals', 'partition_list', days_back=2) }}")
    rates = "{{ get_external_table('rates', 'as_of', partition_column='day') }}"
    shop.step(ODD_STEP, f"select count(*) as n from {orders} as o, {rates} as r")
    shop.execute("create table rates as select date '2024-01-01' as day")
    for number, amount in enumerate(["1", "2", "3", HTML], 1):
        shop.drop("orders", number, f"id,amount\n1,{amount}\n")
    wide = f"id,plan,{HTML}\n"
    members = [
        "id,plan\n1,a\n2,a\n",
        "id,plan\n1,b\n2,a\n3,a\n",
        "id,plan\n",
        f"{wide}1,{BREAKOUT},x\n3,a,\n",
        f"{wide}3,c,\n",
    ]
    for number, text in enumerate(members, 1):
        shop.drop("members", number, text)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DAYFOLD_COMMIT", "0123456789abcdef-dirty")
        shop.run()
        shop.run("totals", day=day(2), force=True)
    shop.step(
        "pairs", "select 0 + count(*) as n from {{ get_external_table('totals', 'partition_list', days_back=2) }}"
    )
    return shop


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    return make_shop(tmp_path_factory.mktemp("shop"))


@pytest.fixture(scope="module")
def served(shop):
    with dayfold.ui(project=shop.root, port=0) as served:
        yield served.url


@pytest.fixture(scope="module")
def saved(shop, tmp_path_factory):
    return dayfold.ui(project=shop.root, out=tmp_path_factory.mktemp("out") / "page.html").url


@pytest.fixture(params=["served", "saved"])
def url(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def own_shop(tmp_path_factory):
    """For the tests that change it."""
    return make_shop(tmp_path_factory.mktemp("own"))


def cell(page, node, number):
    return page.get_by_role("gridcell", name=f"{node}, {day(number)}:")


def tab(page, name):
    page.get_by_role("link", name=name, exact=True).click()


def trace(page, key):
    page.get_by_role("textbox", name="id", exact=True).fill(key)
    page.keyboard.press("Enter")


@contextmanager
def held_by_another_program(db):
    code = "import duckdb, sys; db = duckdb.connect(sys.argv[1]); db.sql('create table t (n int)'); print(); input()"
    command = [sys.executable, "-uc", code, db]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline(), "the file was locked"
        try:
            yield
        finally:
            holder.communicate(b"\n")


def test_headline_and_grid(page, served):
    page.goto(served)
    expect(page.get_by_role("heading", level=1)).to_have_text("Complete through Mon 1 Jan 2024")
    expect(page.locator("#attention li").first).to_contain_text("failedtotals2024-01-04")
    wanted = {
        "raw.orders": "done done done done late",
        "members_history": "done done held done done",
        "totals": "done done done failed waiting",
        "pairs": "nothing stale stale blocked blocked",
    }
    for node, states in wanted.items():
        labels = [cell(page, node, number).get_attribute("aria-label") for number in range(1, 6)]
        assert [label.split(": ")[1].split()[0].strip(",") for label in labels] == states.split()
    lefts = [cell(page, "totals", number).bounding_box()["x"] for number in range(1, 6)]
    assert lefts == sorted(lefts)
    expect(cell(page, "members_history", 4)).to_contain_class("marked")
    expect(cell(page, "members_history", 5)).not_to_contain_class("marked")

    page.get_by_role("searchbox").fill("SALES")
    expect(page.get_by_role("rowheader")).to_have_text(["raw.ordersfeed"])


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_each_state_has_its_own_colour_symbol_and_word(page, saved, scheme):
    page.emulate_media(color_scheme=scheme)
    page.goto(saved)
    looks = page.locator("#legend li[title] .symbol").evaluate_all(
        """(all) => all.map((it) => [it.parentNode.textContent, getComputedStyle(it).backgroundColor,
                                     getComputedStyle(it, "::before").maskImage])"""
    )
    words, colours, symbols = map(set, zip(*looks, strict=True))
    assert words == set(dayfold.State)
    assert len(colours) == len(symbols) == len(words)


def test_a_click_tells_all_about_a_day(page, url):
    page.goto(url)
    details = page.get_by_role("complementary")
    cell(page, "totals", 2).click()
    for text in ("Rows1", "Took", "0123456789-dirty", "raw.orders 2024-01-02", "select sum(cast(", "Earlier attempts"):
        expect(details).to_contain_text(text)
    expect(details).to_contain_text("dayfold run --select totals --day 2024-01-02 --force")
    details.get_by_role("button", name="raw.orders").click()
    expect(details).to_contain_text("part.csv")
    cell(page, "members_history", 3).click()
    reason = ("It has no rows.", "--accept 2024-01-03") if url.startswith("http") else ("There are no rows.",)
    for text in (*reason, "part.csv"):
        expect(details).to_contain_text(text)
    page.reload()
    expect(details).to_contain_text("Wed 3 Jan 2024")
    details.get_by_role("button", name="Close").click()
    expect(details).to_be_hidden()


def test_the_keyboard_alone(page, served):
    page.goto(served)
    details, press = page.get_by_role("complementary"), page.keyboard.press
    press("/")
    page.keyboard.type("history")
    for key in ("Tab", "Tab", "ArrowLeft", "ArrowLeft", "Enter"):
        press(key)
    expect(details).to_contain_text("It has no rows.")
    press("Home")
    expect(details).to_contain_text("Mon 1 Jan 2024")
    expect(cell(page, "members_history", 1)).to_have_attribute("aria-selected", "true")
    press("Escape")
    expect(details).to_be_hidden()
    expect(page.get_by_role("grid")).to_be_focused()
    for key in (*["Shift+Tab"] * 4, "Enter"):
        press(key)
    expect(page.get_by_role("status")).to_have_text("2024-01-05: 0 added, 1 changed, 1 removed")
    for key in (*["Tab"] * 5, "ArrowLeft", "ArrowLeft"):
        press(key)
    expect(page.get_by_role("status")).to_have_text("2024-01-02: 1 added, 1 changed, 0 removed")


def test_lineage_runs_from_left_to_right(page, saved):
    page.goto(saved)
    tab(page, "Lineage")
    left = {
        name: page.locator(f'.box[title="{name}"]').bounding_box()["x"] for name in ("raw.orders", "totals", "pairs")
    }
    assert left["raw.orders"] < left["totals"] < left["pairs"]
    expect(page.locator(".outside")).to_have_text("ratesexternal")
    edges = page.locator("#graph g").all_text_contents()
    assert {"pairs reads totalslast 2 days", f"{ODD_STEP} reads ratesas of the day"} < set(edges)
    page.get_by_role("searchbox").fill("totals")
    expect(page.locator(".box b")).to_have_text(["raw.orders", "totals", "pairs"])


def test_a_history(page, url):
    page.goto(url)
    tab(page, "Histories")
    expect(page.locator("#figures b")).to_have_text(["25%", "8", "6", "1"])
    expect(page.locator("#columns li")).to_have_text(["plan3", f"{HTML}1"])
    page.locator("#churn .added").hover()
    expect(page.get_by_role("status")).to_have_text("2024-01-02: 1 added, 1 changed, 0 removed")
    expect(page.get_by_role("button", name="Trace")).to_have_count(int(url.startswith("http")))


def test_html_stays_text(page, url):
    def shows(selector, text):
        expect(page.locator(selector)).to_contain_text(text)
        assert page.locator("img").count() == 0

    page.goto(url)
    cell(page, "totals", 4).click()
    shows(".state", HTML if url.startswith("http") else "The database refused")  # the engine's error has the value
    cell(page, "totals", 1).click()
    shows("#detail", BREAKOUT)
    cell(page, "raw.orders", 1).click()
    shows("#detail", f"{BREAKOUT}Table")
    cell(page, ODD_STEP, 5).click()
    shows("#detail h2", ODD_STEP)
    command = page.locator("#detail .code pre").first.text_content()
    assert shlex.split(command) == ["dayfold", "run", "--select", ODD_STEP, "--day", "2024-01-05"]
    tab(page, "Drift")
    shows("#timeline", f"{HTML} added")
    if url.startswith("http"):
        tab(page, "Histories")
        trace(page, "1")
        rows = ["2024-01-012024-01-021aNULL", "2024-01-022024-01-041bNULL", f"2024-01-042024-01-051{BREAKOUT}x"]
        expect(page.locator("#versions tbody tr")).to_have_text([*rows, "2024-01-05nowabsent"])
        trace(page, f"' or 1=1 -- {HTML}")
        shows("#versions", "no such key")


def test_the_page_and_a_writer_leave_each_other_alone(page, own_shop):
    with dayfold.ui(project=own_shop.root, port=0) as served:
        page.goto(f"{served.url}#histories")
        trace(page, "3")
        expect(page.locator("#versions tbody tr")).to_have_count(2)
        with held_by_another_program(own_shop.db):
            trace(page, "3")
            expect(page.locator("#versions")).to_contain_text("is in use")
            page.goto(dayfold.ui(project=own_shop.root, out=own_shop.root / "page.html").url)
            cell(page, "members_history", 4).click()
            expect(page.get_by_role("complementary")).to_contain_text(f"{HTML} added")
            expect(page.get_by_role("complementary")).to_contain_text("Rows2")
            tab(page, "Histories")
            expect(page.locator(".panel")).to_contain_text("from an earlier look")
            expect(page.locator("#figures")).to_contain_text("25%")


def test_the_open_page_follows_a_run(page, own_shop):
    is_building, may_finish = threading.Event(), threading.Event()

    def dawdle(event):
        if isinstance(event, Statement) and "count(*) as n" in event.text:
            is_building.set()
            may_finish.wait(60)

    run = threading.Thread(target=own_shop.run, args=["pairs"], kwargs={"listener": dawdle})
    with dayfold.ui(project=own_shop.root, port=0) as served:
        page.goto(served.url)
        run.start()
        try:
            assert is_building.wait(60)
            page.get_by_role("button", name="Refresh").click()
            expect(cell(page, "pairs", 2)).to_contain_class("running")
        finally:
            may_finish.set()
            run.join()
        expect(cell(page, "pairs", 2)).to_contain_class("done")
        own_shop.write("feeds/orders.yml", "{colums: []}")
        page.get_by_role("button", name="Refresh").click()
        expect(page.get_by_role("alert")).to_contain_text("orders.yml")
        expect(cell(page, "pairs", 2)).to_be_visible()
        own_shop.write("feeds/orders.yml", "{}")


def test_years_of_days_scroll(page, tmp_path):
    shop = Shop(tmp_path, settings="start: 2021-01-06\nend: 2024-01-05\n")
    for number in range(40):
        shop.step(f"step_{number:02}", "select 1 as n")
    page.goto(dayfold.ui(project=tmp_path, out=tmp_path / "page.html").url)
    expect(cell(page, "step_00", 5)).to_be_in_viewport()
    assert page.get_by_role("gridcell").count() < 2_000
    cell(page, "step_00", 5).hover()
    page.mouse.wheel(-100_000, 100_000)
    expect(cell(page, "step_39", -1089)).to_be_attached()
    page.get_by_role("grid").press("End")
    expect(cell(page, "step_00", 5)).to_be_in_viewport()


def test_an_old_gap_and_an_old_held_dump_need_no_attention(page, tmp_path):
    shop = Shop(tmp_path, settings="end: 2024-01-05\n")
    shop.write("histories/m.yml", "{source: data/m, unique_key: id, skip_bad: true}")
    for number in (-40, *range(-38, 6)):
        shop.drop("m", number, "id\n" if number == -35 else "id\n1\n")
    shop.ran()
    page.goto(dayfold.ui(project=tmp_path, out=tmp_path / "page.html").url)
    expect(page.locator(".verdict")).to_contain_text("Fri 5 Jan 2024Up to date · Nothing needs attention")
    page.get_by_role("grid").press("Home")
    expect(cell(page, "m_history", -39)).to_contain_class("late")
    expect(cell(page, "m_history", -35)).to_contain_class("held")


def test_the_command_serves_this_machine_and_only_reads(shop):
    command = [DAYFOLD, "ui", "--port", "0", "--project", shop.root]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = urlsplit(server.stdout.readline().strip())

            def status(path, method="GET", **headers):
                connection = http.client.HTTPConnection("127.0.0.1", address.port)
                connection.request(method, path, headers={k.replace("_", "-"): v for k, v in headers.items()})
                with connection.getresponse() as response:
                    return response.status

            assert address.hostname == "127.0.0.1"
            assert status("/") == status("/", Host="localhost:9000") == 200
            assert status("/", Host="shop.example") == status("/overview", Host="localhost.shop.example") == 403
            assert status("/overview", Sec_Fetch_Site="cross-site") == 403
            assert status("/overview", "POST") == 501
            assert status("/dayfold.yml") == 404
            assert status("/attempts?node=nobody") == status("/trace?node=totals&key=1") == 400
            with pytest.raises(dayfold.DayfoldError, match="Give another `port`"):
                dayfold.ui(project=shop.root, port=address.port)
        finally:
            server.terminate()


def test_out_writes_over_nothing_but_a_page(shop):
    with pytest.raises(dayfold.UsageError, match=r"\.html"):
        dayfold.ui(project=shop.root, out=shop.db)
