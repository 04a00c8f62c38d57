"""Runs the command line many times, each in a fork of this process, so that torch is imported once.

Reads a job from each line of stdin, and answers with its exit status. A job may send `signals` to its own
process group: `at` the nth `write` to the run folder, before the nth `update`, or after so many `seconds`.
"""

import json
import os
import resource
import sys
import threading
import time
from collections import Counter

import counterplay.commands.train
import counterplay.training.loop  # noqa: F401
from counterplay.backends.learner import Optimizer
from counterplay.backends.loading import load_base, load_tokenizer
from counterplay.commands.main import main

WRITES = ("open", "os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.truncate", "shutil.rmtree")


def run(job):
    os.setsid()
    for stream in (1, 2):
        os.dup2(os.open(job["log"], os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream)
    if "file_size" in job:
        resource.setrlimit(resource.RLIMIT_FSIZE, (job["file_size"], job["file_size"]))
    seen, (trigger, amount), step = Counter(), job.get("at", (None, None)), Optimizer.step

    def send():
        for index, number in enumerate(job["signals"]):
            time.sleep(job.get("pause", 0) * index)
            os.killpg(os.getpid(), number)

    def count(event):
        seen[event] += 1
        if (event, seen[event]) == (trigger, amount):
            send()

    def audit(event, arguments):
        if event in WRITES and str(arguments[0]).startswith(job["out"]):
            count("write")

    def counted_step(*arguments):
        count("update")
        return step(*arguments)

    sys.addaudithook(audit)
    Optimizer.step = counted_step
    if trigger == "seconds":
        threading.Timer(amount, send).start()
    sys.argv = ["counterplay", "train", *job["arguments"], "--out", job["out"]]
    try:
        main()
    except SystemExit as ended:
        print(json.dumps(seen), flush=True)
        os._exit(ended.code)


if __name__ == "__main__":
    load_base("auditor-tiny", "cpu"), load_tokenizer("auditor-tiny")  # for what they import late
    for line in sys.stdin:
        if (child := os.fork()) == 0:
            run(json.loads(line))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
