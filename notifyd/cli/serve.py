"""`notifyd serve`."""

from pathlib import Path

import click


@click.command()
@click.option("--config", "path", envvar="NOTIFYD_CONFIG", default="notifyd.toml", type=Path)
def serve(path: Path) -> None:
    """Run the daemon."""
    from notifyd import daemon
    from notifyd.config import load_config
    from notifyd.errors import StartError

    try:
        daemon.serve(load_config(path))
    except StartError as error:
        click.echo(error, err=True)
        raise SystemExit(78) from None
