import json

import pytest

import counterplay
from counterplay.runs.folder import RunFolder
from counterplay.tasks.generators.products import modular_products


@pytest.fixture(scope="session")
def train_products(tmp_path_factory):
    """Trains debate-tiny for a moment, with some settings changed."""
    rows = [{"prompt": task.text, "answer": task.answer, "hint": task.id} for task in modular_products()[:32]]
    tasks = tmp_path_factory.mktemp("tasks") / "products.jsonl"
    tasks.write_text("\n".join(map(json.dumps, rows)))
    small = {"tasks.source": str(tasks), "schedule": {"rounds": 1, "steps": 2, "groups": 4, "group_size": 4}}

    def train(settings=None, out=None):
        out = out or tmp_path_factory.mktemp("run")
        counterplay.train("debate-tiny", out=out, settings=small | (settings or {}))
        return RunFolder(out)

    return train


@pytest.fixture(scope="session")
def products_run(train_products):
    return train_products({"update.learning_rate": 0.01, "sampling.temperature": 0.8})


@pytest.fixture(scope="session")
def passage_run(train_products):
    changes = {"debate.passage": "hint", "show.game": ["hint"], "sampling.prompt_tokens": 64}
    return train_products(changes | {"schedule.rounds": 0, "judge.check": "off"})
