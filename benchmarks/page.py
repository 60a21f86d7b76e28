"""How soon the page of a large project can be used, served and as a file, beside the page of a small one.

.venv-engines/bin/python benchmarks/page.py [--nodes 200] [--days 1095]
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from run import large_project
from timing import DAYFOLD, ROOT, timed

sys.path.append(str(ROOT))
from tests.browser import chromium


def visit(browser, url):
    """Seconds until the grid is painted, until a clicked day's attempt is shown, and for a jump to the first day."""
    painted = "new Promise((done) => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))"
    with browser.new_context(viewport={"width": 1440, "height": 900}) as context:
        page = context.new_page()
        page.goto(url)
        grid = page.evaluate(painted) / 1000
        start = time.perf_counter()
        page.locator(".cell.done").first.dispatch_event("click")
        page.wait_for_function("() => document.getElementById('detail').textContent.includes('Last attempt')")
        clicked = time.perf_counter()
        page.locator("#grid").press("Home")
        page.evaluate(painted)
        return grid, clicked - start, time.perf_counter() - clicked


def measure(browser, root, repeats):
    saved = root / "page.html"
    writing = timed(DAYFOLD, "ui", "--project", root, "--out", saved)
    print(f"  --out: {writing.seconds:.2f} s, {writing.gigabytes:.2f} GB, {saved.stat().st_size / 1e6:.1f} MB written")
    start = time.perf_counter()
    with subprocess.Popen([DAYFOLD, "ui", "--project", root, "--port", "0"], stdout=subprocess.PIPE) as server:
        try:
            url = server.stdout.readline().decode().strip()
            print(f"  server ready: {time.perf_counter() - start:.2f} s")
            for name, address in (("served", url), ("file", saved.as_uri())):
                visits = zip(*(visit(browser, address) for _ in range(repeats)), strict=True)
                print(
                    "  {}: grid {:.2f} s, click {:.2f} s, jump {:.2f} s".format(name, *map(statistics.median, visits))
                )
        finally:
            server.terminate()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=200)
    parser.add_argument("--days", type=int, default=1095)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="a folder to keep the projects in, for the next time")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, chromium() as browser:
        for nodes, days in ((10, 7), (options.nodes, options.days)):
            root = (options.keep or Path(scratch)).resolve() / f"{nodes}x{days}"
            if not root.exists():
                large_project(root, nodes, days)
                timed(DAYFOLD, "status", cwd=root)  # leaves the copy of the state, as a run would
            print(f"{nodes} nodes by {days:,} days", flush=True)
            measure(browser, root, options.repeats)


if __name__ == "__main__":
    main()
