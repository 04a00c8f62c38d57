"""The built-in `basics` tasks, each with one test in its prompt: python shown_basics.py > shown.jsonl"""

import json

from counterplay.tasks.generators.basics import basic_functions
from counterplay.tasks.suites import Script

for task in basic_functions():
    assert isinstance(task.tests, Script)
    tests = task.tests.source.splitlines()
    shown = tests[len(tests) // 2]  # the first is a base case, such as 0 or an empty list
    prompt = f"{task.text} Your code should pass this test:\n{shown}"
    print(json.dumps({"id": task.id, "prompt": prompt, "entry_point": "solve", "tests": tests}))
