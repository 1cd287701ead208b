"""Where the config and the socket are found. The command line imports this, so it stays light."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

CONFIG_NAME = "notifyd.toml"
SOCKET_NAME = "notifyd.sock"
DEFAULT_DATA_DIR = "data"  # beside the config file
SYSTEM_CONFIG = Path("/etc/notifyd") / CONFIG_NAME
SYSTEM_SOCKETS = (Path("/run/notifyd") / SOCKET_NAME, Path("/var/lib/notifyd") / SOCKET_NAME)
LONGEST_SOCKET_PATH = 100


def dev_folder() -> Path:
    """Where `notifyd serve --dev` keeps its data and socket."""
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "notifyd-dev"


@contextmanager
def socket_address(path: Path) -> Iterator[str]:
    """A name by which to bind or connect, however deep the folder: the kernel takes only short ones."""
    if len(os.fsencode(path)) <= LONGEST_SOCKET_PATH or not hasattr(os, "O_PATH"):
        yield str(path)
        return
    folder = os.open(path.parent, os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)
