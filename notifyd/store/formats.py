"""The migrations, each of which makes a new format of the database."""

from importlib.resources import files


def migrations(dialect: str = "") -> list[str]:
    """The scripts in order. A database's format is the number of them that it has had."""
    scripts = [
        file for file in (files("notifyd") / "migrations" / dialect).iterdir() if file.name.endswith(".sql")
    ]
    return [script.read_text(encoding="utf-8") for script in sorted(scripts, key=lambda file: file.name)]
