"""Loads the engine by path. As a script it is the engine's command line, without compiling the engine on every call."""

import importlib.util
import os
import sys

TESTS = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
ENGINE = os.path.join(os.path.dirname(TESTS), "bimri-engine.py")

spec = importlib.util.spec_from_file_location("bimri_engine", ENGINE)
engine = sys.modules["bimri_engine"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(engine)

if __name__ == "__main__":
    sys.exit(engine.main())
