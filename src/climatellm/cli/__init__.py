"""The command line: parsing and printing only. Each command imports its work late, so that `--help` is quick."""

import sys

from climatellm.cli.commands import app
from climatellm.core.errors import UserError

__all__ = ["main"]


def main() -> None:
    try:
        app(prog_name="climatellm")
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
