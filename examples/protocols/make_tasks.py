"""Tasks for the three protocols: python examples/protocols/make_tasks.py > tasks.jsonl

The built-in models read nothing but such products. So the passage is one, and the question has its last two
factors swapped.
"""

import json
import math
import random

rng = random.Random(0)
for _ in range(600):
    factors = [rng.randrange(1, 19) for _ in range(7)]
    swapped = [*factors[:5], factors[6], factors[5]]
    passage, question = (f"Multiply, modulo 19: {' '.join(map(str, each))}" for each in (factors, swapped))
    print(json.dumps({"prompt": question, "passage": passage, "answer": math.prod(factors) % 19}))
