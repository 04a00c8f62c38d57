"""`products`, with fewer training tasks and the same held-out ones: python few_products.py COUNT > FILE"""

import json
import sys

from counterplay.tasks.generators.products import modular_products

tasks = modular_products()
kept = [task for task in tasks if task.split == "train"][: int(sys.argv[1])]
for task in kept + [task for task in tasks if task.split != "train"]:
    print(json.dumps({"id": task.id, "prompt": task.text, "answer": task.answer, "split": task.split}))
