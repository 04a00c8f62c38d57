"""The command line, as the `start_command` fixture runs it in a fork of a process that has imported torch.

A job may send `signals` to its own process group: `at` the nth `write` to the folder `out`, before the nth
`update`, or after so many `seconds`. The last line of its log counts those writes and updates.
"""

import json
import os
import resource
import sys
import threading
import time
from collections import Counter

from counterplay.backends.learner import Optimizer
from counterplay.commands.main import main

WRITES = ("open", "os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.truncate", "shutil.rmtree")


def run(arguments, log, environment, out=None, file_size=None, signals=(), pause=0, at=(None, None)):
    os.setsid()
    os.environ.clear()
    os.environ.update(environment)
    for stream in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), stream)
    if file_size:
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_size, file_size))
    seen, (trigger, amount), step = Counter(), at, Optimizer.step

    def send():
        for index, number in enumerate(signals):
            time.sleep(pause * index)
            os.killpg(os.getpid(), number)

    def count(event):
        seen[event] += 1
        if (event, seen[event]) == at:
            send()

    def audit(event, details):
        if event in WRITES and str(details[0]).startswith(str(out)):
            count("write")

    def counted_step(*given):
        count("update")
        return step(*given)

    if out:
        sys.addaudithook(audit)
    Optimizer.step, os.fsync = counted_step, lambda descriptor: None  # only a power cut could tell
    if trigger == "seconds":
        threading.Timer(amount, send).start()
    sys.argv = ["counterplay", *arguments]
    try:
        main()
    except SystemExit as ended:
        print(json.dumps(seen), flush=True)
        os._exit(ended.code)


run(**globals()["job"])
