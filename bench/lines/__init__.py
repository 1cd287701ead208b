"""One module for each line: a docstring of one line, and `run(options, report)`."""

LINES = (
    "mail",
    "http",
    "campaign",
    "accept",
    "mix",
    "limited",
    "stored",
    "dashboard",
    "nodes",
    "burst",
    "send",
    "idle",
    "size",
)
