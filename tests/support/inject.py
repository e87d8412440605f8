"""Runs the engine with a fault at its Nth write, sync, link, truncate or rename: `inject.py FAULT N COMMAND...`.

`kill` ends the process there, in a write after half of the bytes. `full` fills the disk from there on. `edit` saves a
hand edit just then. `trace`, with N of 0, lists the calls on stderr. The last line says how many the command made.
"""

import errno
import os
import sys
from functools import partial

WRITES = ("write", "fsync", "link", "truncate", "replace")


class Fault:
    """Stands between the engine and the disk, for the length of a `with` block."""

    def __init__(self, kind, target):
        self.kind, self.target, self.calls = kind, target, 0
        self.real = {name: getattr(os, name) for name in WRITES}
        if kind == "kill":  # a kill at a sync leaves the files just as one at the next call does
            del self.real["fsync"]

    def __enter__(self):
        for name in self.real:
            setattr(os, name, partial(self.call, name))
        return self

    def __exit__(self, *_):
        for name, real in self.real.items():
            setattr(os, name, real)

    def call(self, name, *args):
        real = self.real[name]
        self.calls += 1
        if self.kind == "trace":
            path = os.readlink(f"/proc/self/fd/{args[0]}") if isinstance(args[0], int) else args[name == "replace"]
            print(name, os.path.relpath(path), file=sys.stderr)
        if self.kind == "edit" and self.calls == self.target:
            with open("bimri.md", "a") as file:
                file.write("[R001-E77] [fact] Typed just now.\n")
        frees_space = name == "truncate" and self.calls > self.target
        if self.kind == "edit" or not 0 < self.target <= self.calls or frees_space:
            return real(*args)
        if name == "write" and self.calls == self.target:
            real(args[0], args[1][: len(args[1]) // 2])
        if self.kind == "kill":
            os.kill(os.getpid(), 9)
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


if __name__ == "__main__":
    from launch import engine

    with Fault(sys.argv[1], int(sys.argv[2])) as fault:
        status = engine.main(sys.argv[3:])
    print(f"\n{fault.calls}")
    sys.exit(status)
