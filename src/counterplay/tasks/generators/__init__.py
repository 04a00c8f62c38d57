"""Built-in tasks for the tiny models. Each name works wherever a source does."""

from collections.abc import Callable

from counterplay.tasks.generators.pipelines import (
    long_pipelines,
    shifted_pipelines,
    short_pipelines,
    weak_pipelines,
)
from counterplay.tasks.generators.products import modular_products
from counterplay.tasks.record import Task

GENERATORS: dict[str, Callable[[], list[Task]]] = {
    "pipelines": short_pipelines,
    "long-pipelines": long_pipelines,
    "weak-pipelines": weak_pipelines,
    "shifted-pipelines": shifted_pipelines,
    "products": modular_products,
}
