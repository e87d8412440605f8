"""Runs the engine with a fault at its Nth write, sync, link, truncate or rename: `inject.py FAULT N COMMAND...`.

`kill` ends the process there, in a write after half of the bytes. `full` fills the disk from there on. `edit` saves a
hand edit just then. With N of 0 it prints how many such calls the command makes, and `trace` lists them on stderr.
"""

import errno
import os
import sys

from launch import engine

fault, target, calls = sys.argv[1], int(sys.argv[2]), 0


def sabotage(name, real):
    def call(*args):
        global calls
        calls += 1
        if fault == "trace":
            path = os.readlink(f"/proc/self/fd/{args[0]}") if isinstance(args[0], int) else args[name == "replace"]
            print(name, os.path.relpath(path), file=sys.stderr)
        if fault == "edit" and calls == target:
            with open("bimri.md", "a") as file:
                file.write("[R001-E77] [fact] Typed just now.\n")
        if fault == "edit" or not 0 < target <= calls or (name == "truncate" and calls > target):
            return real(*args)
        if name == "write" and calls == target:
            real(args[0], args[1][: len(args[1]) // 2])
        if fault == "kill":
            os.kill(os.getpid(), 9)
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    return call


for name in ("write", "fsync", "link", "truncate", "replace"):
    if name == "fsync" and fault == "kill":  # that leaves the files just as a kill at the next call does
        continue
    setattr(os, name, sabotage(name, getattr(os, name)))
status = engine.main(sys.argv[3:])
if not target:
    print(f"\n{calls}")
sys.exit(status)
