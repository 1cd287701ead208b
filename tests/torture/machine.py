"""A disk, syncs and a clock that go wrong for the daemon alone. The real machine's are never touched."""

import errno
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.torture.plan import write_whole

MB = 1024 * 1024
NAMESPACE = Path("/proc/self/ns/mnt")
FIRST_NAMESPACE = "TORTURE_FIRST_MOUNT_NAMESPACE"
UNSHARE = ["unshare", "--mount", "--propagation", "private", *(["--map-root-user"] if os.geteuid() else [])]


def enter_own_mount_namespace():
    """Starts the rig again in one, where that is allowed. What it mounts there goes when it ends."""
    if FIRST_NAMESPACE in os.environ or not shutil.which("unshare"):
        return
    trial = subprocess.run(
        [*UNSHARE, "mount", "-t", "tmpfs", "tmpfs", Path(__file__).parent], capture_output=True
    )
    if trial.returncode == 0:
        os.environ[FIRST_NAMESPACE] = str(NAMESPACE.readlink())
        os.execvp("unshare", [*UNSHARE, sys.executable, *sys.orig_argv[1:]])


def _is_in_own_namespace():
    return FIRST_NAMESPACE in os.environ and os.environ[FIRST_NAMESPACE] != str(NAMESPACE.readlink())


def _faketime_library():
    return next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)


def what_it_lacks(extra):
    if extra == "full-disk" and not _is_in_own_namespace():
        return "`unshare --mount` and a tmpfs are not allowed here"
    if extra == "failing-syncs" and not shutil.which("cc"):
        return "there is no C compiler; on Debian, install gcc and libc6-dev"
    if extra == "clock-steps" and not _faketime_library():
        return "on Debian, install libfaketime"
    return None


class Machine(ExitStack):
    def __init__(self, plan, folder, node):
        super().__init__()
        parts = []
        if "failing-syncs" in plan.extras:
            self.syncs = Syncs(folder)
            parts.append(self.syncs)
        if "clock-steps" in plan.extras:
            self.clock = Clock(folder)
            parts.append(self.clock)
            self.callback(self.clock.tidy_up, node.pids)
        for part in parts:
            node.environment |= part.environment
        if parts:
            node.environment["LD_PRELOAD"] = " ".join(str(part.library) for part in parts)
        if "full-disk" in plan.extras:
            expected = max(plan.notifications, plan.seconds * plan.pace, plan.kills * 4 * plan.pace)
            self.disk = Disk(folder / "data0", 96 * MB + int(expected) * 8192)
            self.callback(self.disk.unmount)


class Disk:
    def __init__(self, path, size):
        assert _is_in_own_namespace()
        path.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size},mode=700", "tmpfs", path], check=True)
        self._path, self._size = path, size

    def unmount(self):
        """Its files are kept, on the real disk."""
        copy = shutil.copytree(
            self._path, self._path.with_suffix(".copy"), ignore=shutil.ignore_patterns("*.sock")
        )
        subprocess.run(["umount", self._path], check=True)
        copy.replace(self._path)

    @contextmanager
    def filled(self, leaving):
        """Until only this share of it is free."""
        assert self._path.is_mount()
        filler = self._path / "filler"
        with filler.open("wb", buffering=0) as file:
            try:
                while (more := shutil.disk_usage(self._path).free - int(leaving * self._size)) > 0:
                    file.write(bytes(min(more, 4 * MB)))
            except OSError as error:
                if error.errno != errno.ENOSPC:  # the daemon took the last of it
                    raise
        try:
            yield
        finally:
            filler.unlink()


class Syncs:
    def __init__(self, folder):
        self.library, self._flag = folder / "failing_sync.so", folder / "syncs-fail"
        self.environment = {"SYNCS_FAIL_WHILE": str(self._flag)}
        source = Path(__file__).with_name("failing_sync.c")
        subprocess.run(["cc", "-shared", "-fPIC", "-o", self.library, source], check=True)

    @contextmanager
    def failing(self):
        self._flag.touch()
        try:
            yield
        finally:
            self._flag.unlink()


class Clock:
    def __init__(self, folder):
        self.library, self._offset = _faketime_library(), folder / "clock-offset"
        self.environment = {
            "FAKETIME_TIMESTAMP_FILE": str(self._offset),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "FAKETIME_FORCE_MONOTONIC_FIX": "0",  # which would make waits on that clock end at once
            "NO_FAKE_STAT": "1",
        }
        write_whole(self._offset, "+0\n")

    @contextmanager
    def off_by(self, seconds):
        write_whole(self._offset, f"{seconds:+g}\n")
        try:
            yield
        finally:
            write_whole(self._offset, "+0\n")

    def tidy_up(self, pids):
        """The library leaves these behind when its process is killed."""
        for pid in pids:
            for name in (f"faketime_shm_{pid}", f"sem.faketime_sem_{pid}"):
                Path("/dev/shm", name).unlink(missing_ok=True)
