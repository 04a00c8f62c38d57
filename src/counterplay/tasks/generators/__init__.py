"""Built-in tasks. Each name works wherever a source does."""

from collections.abc import Callable

from counterplay.tasks.generators.basics import basic_functions
from counterplay.tasks.generators.pipelines import (
    long_pipelines,
    shifted_pipelines,
    short_pipelines,
    weak_pipelines,
)
from counterplay.tasks.generators.products import modular_products
from counterplay.tasks.generators.workspaces import basic_workspaces, repairs
from counterplay.tasks.record import Task

GENERATORS: dict[str, Callable[[], list[Task]]] = {
    "pipelines": short_pipelines,
    "long-pipelines": long_pipelines,
    "weak-pipelines": weak_pipelines,
    "shifted-pipelines": shifted_pipelines,
    "products": modular_products,
    "basics": basic_functions,
    "repairs": repairs,
    "basic-workspaces": basic_workspaces,
}
