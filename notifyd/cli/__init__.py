"""The command line."""

import click

from notifyd.cli.serve import serve


@click.group()
def main() -> None:
    """A self-hosted notification daemon."""


main.add_command(serve)
