"""A recipe: every setting of a run."""

import datetime
from typing import Any, ClassVar, Literal, Self, get_args, get_origin

from pydantic import Field, field_validator, model_validator
from pydantic.fields import FieldInfo

from counterplay.core.controllers import ControllerSettings
from counterplay.core.definition import GameDefinition
from counterplay.core.judging import JudgeSettings
from counterplay.sandbox.settings import SandboxSettings
from counterplay.settings import Settings, TemplateArguments, suggest
from counterplay.tasks.settings import TaskSettings


class ComputeSettings(Settings):
    sampling_tokens: int | None = Field(None, ge=1)
    """The most tokens in the sampler's cache. Unset, 32,768 on a CPU, and 45% of a GPU's free memory."""
    training_tokens: int | None = Field(None, ge=1)
    """The most tokens in a micro-batch. Unset, 512 on a CPU and 16,384 on a GPU."""
    recompute: bool = False
    """Compute activations again for the backward pass from the start, and not only once memory runs out."""
    sharded: bool = False
    """Split the base model among torchrun's ranks, so that it need not fit one device."""
    threads: int | None = Field(None, ge=1)
    """CPU threads for the model. Unset, torch decides."""
    overlap: bool = True
    """Whether replies that have ended are graded while others are sampled."""
    scheduler: Literal["auto", "lockstep", "continuous"] = "auto"
    """`auto` is continuous for one process that has a GPU, vLLM or any staleness, and else lockstep."""
    staleness: int = Field(0, ge=0, le=16)
    """How many later steps the continuous scheduler plays before this step's update is made."""
    vllm_url: str = ""
    """A vLLM server that samples for the players, such as `http://localhost:8000/v1`."""
    vllm_folder: str | None = None
    """Where adapters are written for that server to read, under the same path. Unset, in TMPDIR."""

    @field_validator("vllm_url")
    @classmethod
    def _plain_url(cls, url: str) -> str:
        if url and (not url.startswith(("http://", "https://")) or "@" in url or "?" in url):
            raise ValueError("write it as http://HOST:PORT/v1. A key goes in the variable VLLM_API_KEY.")
        return url.rstrip("/")


TRACKERS = ("tensorboard", "wandb")


class ModelSettings(Settings):
    name: str = Field(min_length=1)
    """A Hugging Face causal language model: a hub id, a folder, or a built-in name."""
    device: str = Field("auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$")
    """`auto`, `cpu`, `cuda` or `cuda:N`."""
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    """The base model's type. `auto` is bfloat16 on a GPU that has it, else float32. Adapters are float32."""
    rank: int = Field(16, ge=1)
    """The rank of each LoRA adapter, which covers every linear layer but the head."""
    alpha: float = Field(32.0, gt=0)
    """An adapter's output is scaled by alpha / rank."""
    four_bit: bool = False
    """Hold the base's linear layers in 4 bits (NF4), as QLoRA does. It needs the extra `4bit`."""
    all_weights: bool = False
    """Train the whole model in place of an adapter. The roles must share one set of weights."""


class ScheduleSettings(Settings):
    rounds: int = Field(8, ge=0)
    """With 0, a run ends after its warm start."""
    steps: int = Field(16, ge=1)
    """Optimizer updates in a round, shared equally among its blocks."""
    groups: int = Field(8, ge=1)
    """Groups in a step, each on one task."""
    group_size: int = Field(8, ge=2)
    """Episodes in a group."""
    frozen: tuple[str, ...] = ()
    """Roles that never learn. The others get their steps."""


class SamplingSettings(Settings):
    temperature: float = Field(1.0, ge=0.01)
    """For training and evaluation alike. There is no repetition penalty."""
    top_k: int = Field(0, ge=0)
    """A player draws from only this many of the likeliest tokens. 0 is all of them."""
    top_p: float = Field(1.0, gt=0, le=1)
    """Of those, it draws from the fewest that have this share of the probability."""
    prompt_tokens: int = Field(1024, ge=1)
    """A task whose first prompt is longer is left out and counted."""


class UpdateSettings(Settings):
    learning_rate: float = Field(5e-5, gt=0)
    """Adam's, at the first step."""
    half_life: float | None = Field(None, gt=0)
    """The steps in which the learning rate halves. Unset, it is constant."""
    momentum: float = Field(0.9, ge=0, lt=1)
    """Adam's first beta. Less of it damps an abstention rate that swings between never and always."""
    clip: float = Field(0.2, gt=0)
    """How far from 1 a token's ratio of trainer to sampler probability may go and still gain."""
    kl: float = Field(0.0, ge=0)
    """The weight of the KL divergence from the starting policy."""
    scale_advantages: bool = False
    """Divide by each group's deviation. This erases most differences between profiles."""
    normalizer: Literal["tokens", "constant"] = "tokens"
    """Divide the loss by the step's reply tokens, or by the most that it could have had."""
    max_grad_norm: float = Field(1.0, gt=0)
    """A longer gradient is scaled down to this."""


class WarmStartSettings(Settings):
    tasks: int = Field(128, ge=0)
    """How many training tasks the model's own demonstrations are made on. 0 skips the warm start."""
    file: str | None = None
    """Your own demonstrations, used in their place: rows with `task_id` and `replies`, one for each turn."""
    run: str | None = None
    """A run whose latest adapters are the start, in place of any demonstrations. `--from` sets it."""
    epochs: int = Field(2, ge=1)
    """Passes over the demonstrations."""
    batch_size: int = Field(8, ge=1)
    """Demonstrations in an update."""
    learning_rate: float = Field(3e-4, gt=0)
    """Adam's at the first update. It falls to 0 in a line."""


class EvaluationSettings(Settings):
    loop_samples: int = Field(4, ge=1)
    """Episodes on each loop task, after every round."""
    validation_samples: int = Field(8, ge=1)
    """Episodes on each validation task, and on each task of `eval`."""


class LoggingSettings(Settings):
    checkpoint_seconds: float = Field(120.0, ge=0)
    """A checkpoint is saved after each round, and after any step this long since the last one."""
    snapshot_rounds: int = Field(10, ge=1)
    """The adapters are kept from every so many rounds, as well as from the start and the peak."""
    trackers: tuple[str, ...] = ()
    """Where the metrics are sent as well: `tensorboard`, `wandb` or both. Each is an extra to install."""

    @field_validator("trackers")
    @classmethod
    def _known_trackers(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in names:
            if name not in TRACKERS:
                raise ValueError(f"unknown tracker '{name}'; {suggest(name, TRACKERS)}")
        return tuple(dict.fromkeys(names))


class Recipe(Settings):
    """What every game shares. `games.schema_with` adds the games' own tables."""

    definition: ClassVar[GameDefinition]

    game: str = "auditor"
    """A shipped game, or your own `file.py:name`."""
    arm: str | None = None
    """The named variant that is run. Unset, it is the game's default."""
    compared: tuple[str, ...] = ()
    """The arms that `compare` runs without `--arms`. Empty: the game's usual ones, and the recipe's own."""
    seed: int = Field(0, ge=0)
    """Every random draw derives from this."""
    date: datetime.date | None = None
    """What a chat template prints as today's date. Unset, the day on which the run began."""
    template: TemplateArguments = Field(default_factory=dict)
    """Arguments for the players' chat template, such as `enable_thinking`. `template.ROLE` has one role's."""
    model: ModelSettings
    tasks: TaskSettings = TaskSettings()
    show: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """Which of a task's other columns each role, the `judge` and the `game`'s own code may see."""
    judge: JudgeSettings = JudgeSettings()
    controller: ControllerSettings = ControllerSettings()
    schedule: ScheduleSettings = ScheduleSettings()
    sampling: SamplingSettings = SamplingSettings()
    update: UpdateSettings = UpdateSettings()
    warm_start: WarmStartSettings = WarmStartSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    sandbox: SandboxSettings = SandboxSettings()
    compute: ComputeSettings = ComputeSettings()
    logging: LoggingSettings = LoggingSettings()

    @model_validator(mode="after")
    def _ways_to_train_agree(self) -> Self:
        model, compute = self.model, self.compute
        given = {"model.all_weights": model.all_weights, "model.four_bit": model.four_bit}
        if len(keys := [key for key, on in (given | {"compute.sharded": compute.sharded}).items() if on]) > 1:
            raise ValueError(f"{keys[0]} and {keys[1]} do not work together. Unset one of them.")
        if model.all_weights and compute.vllm_url:
            raise ValueError(
                "only adapters can be sent to vLLM. Unset model.all_weights or compute.vllm_url."
            )
        return self

    @property
    def game_settings(self) -> Any:
        """The table of the game that it plays."""
        return getattr(self, self.definition.name, None)

    @property
    def shown_columns(self) -> list[str]:
        """Those that someone may see, each once. Every task must have them."""
        return list(dict.fromkeys(name for names in self.show.values() for name in names))

    def __reduce__(self) -> tuple[Any, ...]:
        from counterplay.recipes.loading import validate  # its class is made for its game, and has no name

        return validate, (self.model_dump(), "a recipe")


def keys(table: type[Settings], prefix: str = "") -> dict[str, FieldInfo]:
    """Tables are listed before their keys. `NAME` stands where the user chooses a table's name."""
    found = {}
    for name, field in table.model_fields.items():
        found[prefix + name] = field
        infix = ".NAME." if get_origin(field.annotation) is dict else "."
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, Settings):
                found |= keys(kind, prefix + name + infix)
    return found
