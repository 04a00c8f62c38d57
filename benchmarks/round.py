"""Time whole rounds of a recipe: uneven replies, several turns, grading, evaluation and the warm start.

    python benchmarks/round.py auditor-paper --model HuggingFaceTB/SmolLM2-1.7B-Instruct --tasks mbpp \
        --set schedule.rounds=1 --set schedule.steps=12

It looks at the main thread's stack a hundred times a second, and at the card's busy share ten times. The
clock starts when the model has loaded. It changes nothing in the package, so it times earlier releases too.
"""

import argparse
import gzip
import json
import resource
import sys
import tempfile
import threading
import time
import tomllib
import traceback
from collections import Counter, defaultdict
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from floor import floor
from transformers import AutoConfig, AutoModelForCausalLM

import counterplay

# The first release, which is the baseline, keeps it under `models`.
loading = import_module(f"counterplay.{'models' if find_spec('counterplay.models') else 'backends'}.loading")

PACKAGE = str(Path(counterplay.__file__).parent)
# By a function's name. The first that is on the stack counts.
PHASES = {
    "build_policy": "loading",
    "load_base": "loading",
    "warm_start": "warm start",
    "evaluate": "evaluation",
}
PHASES |= {"validate": "evaluation", "end_round": "files", "save": "files", "play_round": "training"}
WORK = {"update": "update", "imitate": "update", "features": "decision head", "refit_heads": "decision head"}
WORK |= {"_collect": "sampling", "_launch": "sampling", "_admit": "sampling", "_decode": "sampling"}
WORK |= {"advance": "games", "record": "files", "save": "files", "resampled": "metrics"}


class Watch(threading.Thread):
    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.seconds: dict[str, Counter[str]] = defaultdict(Counter)
        self.functions: Counter[str] = Counter()
        self.busy: dict[str, list[int]] = defaultdict(list)
        self.ended = threading.Event()

    def run(self) -> None:
        last = asked = time.perf_counter()
        has_loaded = False
        while not self.ended.wait(0.01):
            top = sys._current_frames()[threading.main_thread().ident or 0]
            codes = [frame.f_code for frame, _ in traceback.walk_stack(top)]
            ours = [code for code in codes if code.co_filename.startswith(PACKAGE)]
            names = {code.co_name for code in ours if not code.co_qualname.startswith("Pool.")}
            now, phase = time.perf_counter(), next((PHASES[name] for name in PHASES if name in names), None)
            has_loaded |= phase == "loading"
            if has_loaded and phase != "loading" and (phase or self.seconds):
                work = next((WORK[name] for name in WORK if name in names), "waiting and other")
                self.seconds[phase or "files"][work] += now - last
                self.functions.update({f"{phase}: {code.co_qualname}": now - last for code in ours})
                if torch.cuda.is_available() and now - asked > 0.1:
                    self.busy[phase or "files"].append(torch.cuda.utilization())
                    asked = now
            last = now


def training_floor(run: Path, name: str) -> dict[str, float]:
    """The tokens of the trained turns, and the least time in which each step could sample and learn them.

    Other turns are taken to be free, and so is all of a prompt but the task's text.
    """
    steps: dict[tuple[int, int], list[Any]] = defaultdict(list)
    for row in map(json.loads, gzip.decompress((run / "episodes.jsonl.gz").read_bytes()).splitlines()):
        if row["set"] == "train":
            steps[row["round"], row["step"]].append(row)
    lengths = [[row["turns"][row["branch"]]["tokens"] for row in rows] for rows in steps.values()]
    prompts = [text for rows in steps.values() for text in {row["prompt"] for row in rows}]
    prompt_tokens = sum(map(len, loading.load_tokenizer(name)(prompts)["input_ids"]))
    config = AutoConfig.from_pretrained(own if (own := loading.BUILTIN / name).is_dir() else name)
    with loading.pick_device("auto") as device:
        model = AutoModelForCausalLM.from_config(config, dtype=loading.pick_dtype("auto", device))
    tokens = sum(map(sum, lengths))
    return {"tokens": tokens, "floor": floor(model, prompt_tokens, tokens, sum(map(max, lengths)))["seconds"]}


def setting(text: str) -> tuple[str, Any]:
    key, _, value = text.partition("=")
    with suppress(tomllib.TOMLDecodeError):
        return key, tomllib.loads(f"value = {value}")["value"]
    return key, value


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("recipe")
    parser.add_argument("--model", required=True)
    parser.add_argument("--tasks", required=True)
    parser.add_argument("--set", type=setting, action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--functions", type=int, default=0, help="list so many of the slowest functions")
    options = parser.parse_args()
    settings = {"model.name": options.model, "tasks.source": options.tasks, **dict(options.set)}
    with tempfile.TemporaryDirectory() as folder:
        (watch := Watch()).start()
        summary = counterplay.train(options.recipe, out=folder, settings=settings)
        watch.ended.set()
        watch.join()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        peak = torch.cuda.max_memory_allocated() if torch.cuda.is_available() else peak
        held = torch.cuda.max_memory_reserved() if torch.cuda.is_available() else peak
        trained = training_floor(Path(folder), options.model)
    phases = {
        phase: {
            "seconds": round(work.total(), 2),
            **{name: round(each, 2) for name, each in work.most_common()},
        }
        | ({"busy": round(fmean(watch.busy[phase]) / 100, 2)} if watch.busy[phase] else {})
        for phase, work in watch.seconds.items()
    }
    result = {
        "seconds": round(sum(work.total() for work in watch.seconds.values()), 2),
        "peak_gb": round(peak / 1e9, 1),
        "held_gb": round(held / 1e9, 1),
        "trained_tokens": trained["tokens"],
        "trained_tokens_per_second": round(trained["tokens"] / watch.seconds["training"].total()),
        "training_floor_seconds": trained["floor"],
        "counts": summary["counts"],
        "phases": phases,
        "functions": {name: round(each, 2) for name, each in watch.functions.most_common(options.functions)},
    }
    print(json.dumps(result, indent=1))


if __name__ == "__main__":
    main()
