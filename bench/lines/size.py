"""Disk for each short notification that has been sent, history and indexes included."""

from bench import archive
from bench.processes import scratch
from bench.report import Report, Target
from bench.rig import Options

COUNT_A_SECOND = 2000


def run(options: Options, report: Report) -> None:
    count, sizes = COUNT_A_SECOND * options.seconds, []
    with scratch() as folder:
        for notifications in (0, count):  # the first stores only the users
            archive.send_real(folder / "data", notifications)
            sizes.append(sum(file.stat().st_size for file in (folder / "data").glob("notifyd.db*")))
    report.figure(f"each of {count:,}", [(sizes[1] - sizes[0]) / count], "B", Target(1024, 512, at_most=True))
