"""The recipe's `[tasks]` table."""

from typing import Any

from pydantic import Field, field_validator

from counterplay.settings import Settings, suggest

WORKSPACE_FIELDS = (
    #: What the solver of a `workspace` task starts from, and may change. This and the next three map relative
    #: paths to text.
    "files",
    #: The visible tests, with their helpers and data. Put expected values here, since `files` can be edited.
    "test_files",
    "hidden_test_files",  #: Tests that the solver never sees. One may replace a visible file.
    "reference_files",  #: Changes that pass every test. A workspace may also name its container's `image`.
)
TASK_FIELDS = (
    "id",  #: With none, the row's number from 0 is its id.
    #: A text, or chat messages that end with the user's. A row with nothing else to grade by is an `open`
    #: task, which only a judge or your own grader can score.
    "prompt",
    "entry_point",  #: The function to write. With `tests`, it makes a `function` task.
    #: For a function: assert statements, or a pytest or unittest file. For a `program` task, which reads
    #: standard input: objects with `input` and `output`, or one object with a list of each.
    "tests",
    "reference",  #: A whole program that should pass the tests.
    #: It makes a `math` task: the final answer, or a solution that ends in `#### ANSWER` or `\boxed{ANSWER}`.
    #: With `choices`, it is a letter, an index from 0 or an option's text.
    "answer",
    #: The options of a `choice` task. They are added to the prompt as `A. ...`, unless it shows them.
    "choices",
    "rubric",  #: What a judge is told to look for.
    "strong_tests",  #: A second suite in the form of `tests`, which only measures.
    "contract",  #: Asserts on a function's parameters, which say what inputs are allowed.
    *WORKSPACE_FIELDS,
)


class WeightedSource(Settings):
    """One of several sources."""

    source: str = Field(min_length=1)
    """A file, a folder, a short name such as `mbpp+`, or a hub id."""
    weight: float = Field(default=1.0, gt=0)
    """Its share of the training draws and of the held-out sets, relative to the other sources."""


class TaskSettings(Settings):
    """Where tasks come from, and how they are split."""

    source: str | tuple[WeightedSource, ...] | None = None
    """A file, a folder, a short name or a hub id; or a list of these, or of `{source, weight}` tables."""
    loop: str | None = None
    """A source for the loop tasks, which the controller sees. Unset, they come from `source`."""
    validation: str | None = None
    """A source for the validation tasks, on which nothing is chosen. Unset, they come from `source`."""
    loop_size: int = Field(default=64, ge=1)
    """The most loop tasks. A small source gives fewer, so that half of it is left for training."""
    validation_size: int = Field(default=200, ge=1)
    """The most validation tasks. A small source gives fewer, as for `loop_size`."""
    split_column: str | None = None
    """The column that sends each row to `train`, `loop` (or `dev`) or `validation` (or `test`)."""
    columns: dict[str, str] = Field(default_factory=dict)
    """Your names for a task's fields, as in `{prompt = "Question", answer = "meta.gold"}`. A name may reach
    into an object or a list, and `""` ignores the field."""
    grader: str | None = None
    """Your own grader, as `file.py:name`."""
    keep_failing_references: bool = False
    """Whether to keep a task whose reference fails its own tests."""
    base_tests: bool = False
    """For MBPP+ and HumanEval+: train on the original tests, and keep the full suite for measuring only."""
    focus: bool = False
    """Whether a training task is drawn in proportion to how often its groups were not flat, for each role
    apart. A new task gets the rate of all so far, and none falls under a twentieth of that."""

    @field_validator("source", mode="before")
    @classmethod
    def _give_each_source_a_table(cls, given: Any) -> Any:
        if not isinstance(given, list | tuple):
            return given
        return tuple(
            WeightedSource.model_validate({"source": item} if isinstance(item, str) else item)
            for item in given
        )

    @field_validator("columns")
    @classmethod
    def _refuse_unknown_fields(cls, columns: dict[str, str]) -> dict[str, str]:
        for field in columns:
            if field not in TASK_FIELDS:
                raise ValueError(f"a task has no field '{field}'; {suggest(field, TASK_FIELDS)}")
        return columns

    @property
    def sources(self) -> tuple[WeightedSource, ...]:
        """`source` as a list, however it was written."""
        if not self.source:
            return ()
        return (WeightedSource(source=self.source),) if isinstance(self.source, str) else self.source
