"""From your own tasks to a model that you can ship: python examples/own_tasks.py FOLDER"""

import csv
import math
import random
import sys
from pathlib import Path

import counterplay

folder = Path(sys.argv[1])
folder.mkdir(parents=True)

# Any table will do. These rows are in the only words that the built-in debate-tiny can read.
rng = random.Random(0)
with (folder / "tasks.csv").open("w", newline="") as file:
    table = csv.writer(file)
    table.writerow(["Puzzle", "Gold"])
    for _ in range(300):
        factors = [rng.randrange(1, 19) for _ in range(7)]
        table.writerow([f"Multiply, modulo 19: {' '.join(map(str, factors))}", math.prod(factors) % 19])

summary = counterplay.train(
    "debate-tiny",
    out=folder / "run",
    settings={
        "tasks.source": str(folder / "tasks.csv"),
        "tasks.columns": {"prompt": "Puzzle", "answer": "Gold"},
        "schedule.rounds": 2,
    },
)
print("accuracy at the peak:", summary["peak"]["accuracy"])

for turn in counterplay.ask(folder / "run", "Multiply, modulo 19: 2 3 4 5 6 7 8", checkpoint="peak")["turns"]:
    print(turn["role"], repr(turn["text"]))

counterplay.export(folder / "run", out=folder / "solver", checkpoint="peak")
