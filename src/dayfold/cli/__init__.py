"""The command line: parse, call, print. Nothing heavy is imported before a command runs."""

from dayfold.cli import export, history, projects, retire, runs  # noqa: F401 (each adds its commands to `main`)
from dayfold.cli.console import main as main
