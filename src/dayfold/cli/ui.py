"""The command that shows the page."""

import webbrowser
from contextlib import suppress
from typing import Any

import click

import dayfold
from dayfold.cli import options
from dayfold.cli.output import say


@click.command()
@click.option("--out", metavar="FILE", help="Write the page as one self-contained file instead of serving it.")
@click.option("--port", type=click.IntRange(0, 65535), default=8365, show_default=True, help="On 127.0.0.1; 0 for any.")
@click.option("--open", "opens", is_flag=True, help="Open the page in a browser.")
@options.together(options.day_range, options.project)
def ui(opens: bool, **given: Any) -> None:
    """Serve a read-only page that shows every day at a glance."""
    with dayfold.ui(**given) as page:
        click.echo(page.url)
        if opens:
            webbrowser.open(page.url)
        if not given["out"]:
            say("Serving until you press Ctrl-C.")
            with suppress(KeyboardInterrupt):
                page.wait()
