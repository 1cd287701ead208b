"""How long `notifyd send` takes from the executable and from the wheel: python -m tests.packaging.send_time"""

import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.packaging.helpers import EXECUTABLE, REPO
from tests.process import Process

RUNS = 15
MOST_TIMES_SLOWER = 2


def install_wheel(folder):
    uv = Path(sys.executable).with_name("uv")
    subprocess.run([uv, "venv", "-q", "--python", sys.executable, folder], check=True)
    options = ["--python", folder, "--constraint", REPO / "requirements.lock"]
    subprocess.run([uv, "pip", "install", "-q", *options, REPO], check=True)
    return folder / "bin/notifyd"


def clocks():
    """CPU time of ended children, and wall time."""
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.perf_counter()


def time_a_send(program, folder):
    before = clocks()
    command = [program, "send", "--to", "ana@example.com", "Hello"]
    subprocess.run(command, cwd=folder, env={"HOME": folder}, stdout=subprocess.DEVNULL, check=True)
    return [(end - start) * 1000 for start, end in zip(before, clocks(), strict=True)]


def main():
    with tempfile.TemporaryDirectory() as name, Process(folder := Path(name)):
        programs = {"executable": EXECUTABLE, "wheel": install_wheel(folder / "venv")}
        first, *rounds = [
            {kind: time_a_send(program, folder) for kind, program in programs.items()}
            for _ in range(RUNS + 1)
        ]
    print("first run, which unpacks: {:.0f} ms CPU, {:.0f} ms wall".format(*first["executable"]))
    cpu = {}
    for kind in programs:
        cpu[kind], wall = map(statistics.median, zip(*(each[kind] for each in rounds), strict=True))
        print(f"{kind}: {cpu[kind]:.0f} ms CPU, {wall:.0f} ms wall (medians of {RUNS})")
    ratio = cpu["executable"] / cpu["wheel"]
    print(f"CPU ratio: {ratio:.2f}")
    sys.exit(ratio > MOST_TIMES_SLOWER)


if __name__ == "__main__":
    main()
