"""`python killed_build.py STAGE N` runs a build and SIGKILLs it as that stage is about to save its Nth file."""

import os
import signal
import sys
from itertools import count
from pathlib import Path

from csteer.cli.main import main

stage, last, saves = sys.argv[1], int(sys.argv[2]), count(1)


def kill_in_stage(event, arguments):
    is_save = event == "os.rename" and str(arguments[0]).endswith(".partial") and "prefixes" not in str(arguments[0])
    if is_save and list(Path("work/stages").glob(f"{stage}-*.partial")) and next(saves) == last:
        os.kill(os.getpid(), signal.SIGKILL)


sys.addaudithook(kill_in_stage)
sys.argv[1:] = ["build"]
main()
