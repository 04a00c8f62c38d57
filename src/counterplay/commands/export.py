"""A run's first player, as a folder for transformers or vLLM."""

import logging
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import typer

from counterplay.commands.model_card import model_card
from counterplay.commands.options import CheckpointOption, RunArgument, changes, printable
from counterplay.commands.trained import Checkpoint, open_trained
from counterplay.core.game import Game
from counterplay.errors import CounterplayError, InputError
from counterplay.recipes.games import build_game
from counterplay.runs.config import refuse_other_inputs
from counterplay.runs.folder import as_json
from counterplay.settings import for_role
from counterplay.tasks.record import Message, Task

log = logging.getLogger("counterplay")


def export(
    run: str | os.PathLike[str],
    *,
    out: str | os.PathLike[str],
    checkpoint: Checkpoint = "final",
    adapter: bool = False,
    settings: Mapping[str, Any] | None = None,
) -> None:
    """Write the solver to the new folder `out`, with its tokenizer, prompt and model card.

    It is merged into its base, unless `adapter` is true. `settings` may hold `model.name`, for a base
    that has moved, and `model.dtype`.
    """
    # The card gives the run's measurements, which any other setting would make untrue.
    if others := sorted(dict(settings or {}).keys() - {"model.name", "model.dtype"}):
        raise InputError(f"{others[0]} cannot be set for an export. Only model.name and model.dtype can.")
    # float32, since bfloat16 rounds much of a small update away.
    changes = {"model.device": "cpu", "model.dtype": "float32", **(settings or {})}
    trained = open_trained(Path(run), checkpoint, changes)
    recipe, game = trained.recipe, build_game(trained.recipe)
    speaker, base = game.turns[0], recipe.model.name
    role, prompt = game.roles[speaker], _prompt_format(game)

    if adapter and recipe.model.all_weights:
        raise InputError(f"{run} trained all weights, and has no adapter. Leave out --adapter.")

    with new_folder(Path(out)) as draft:
        from counterplay.backends.adapters import CONFIG, WEIGHTS
        from counterplay.backends.all_weights import MODEL
        from counterplay.backends.decision import HEAD
        from counterplay.backends.exporting import save_adapter, save_merged, save_sampling, save_whole
        from counterplay.backends.loading import digest_weights, load_base, load_shape
        from counterplay.backends.quantizing import unpack

        def read(name: str) -> bytes:
            return trained.adapters[f"{role.adapter}/{name}"]

        if adapter:
            #: `adapter_config.json`, `adapter_model.safetensors`: With `--adapter`: the adapter alone, in
            #: PEFT's format. A built-in base is copied to `base/`, and is named by its absolute path.
            save_adapter(draft, base, Path(out).resolve(), read(CONFIG), read(WEIGHTS))
        else:
            #: `config.json`, `model*.safetensors`: Otherwise: the base with the solver's adapter merged in,
            #: or the model itself if all weights were trained.
            model = load_base(base, "cpu", recipe.model.dtype, recipe.model.four_bit)
            refuse_other_inputs(trained.config.digests, {"model.name": digest_weights(model)}, Path(run))
            if recipe.model.all_weights:
                save_whole(draft, model, read(MODEL))
            else:
                unpack(model, load_shape(base))
                save_merged(draft, model, read(CONFIG), read(WEIGHTS))
        #: `tokenizer*`, `chat_template.jinja`: The tokenizer and its chat template, whose defaults are the
        #: solver's arguments. A base with no template gets the plain one that training used.
        #: `generation_config.json`: Sampling as in training: the temperature, top-k, top-p, the token limit
        #: and the stop tokens, with no penalty.
        save_sampling(draft, base, recipe.sampling, role.max_tokens, for_role(recipe.template, speaker))
        if head := trained.adapters.get(f"{role.adapter}/{HEAD}"):
            #: `decision_head.safetensors`: The head, if the solver decides after writing. It reads the base
            #: model, and the card has the code that applies it.
            (draft / HEAD).write_bytes(head)
        #: Under `messages`, the solver's prompt for each kind of task, with `{task}`, `{entry_point}` and
        #: any `{passage}` to fill in. Under `template`, the recipe's Jinja template, or null.
        (draft / "prompt.json").write_bytes(as_json(prompt))
        kind = next(iter(prompt["messages"]), None)
        card = model_card(trained, speaker, adapter, kind, bool(head), bool(game.passage))
        #: The model card: the rates on the validation tasks, any alarm, and code that loads and prompts the
        #: model.
        (draft / "README.md").write_text(card, encoding="utf-8")
        for file in draft.glob("*.safetensors"):  # or only their owner could read them
            shutil.copymode(draft / "README.md", file)
    for alarm in trained.state.alarms:
        if alarm["round"] <= trained.round:
            hint = " Consider --checkpoint peak." if trained.state.peak < alarm["round"] else ""
            log.warning(
                "The %s alarm had fired on these weights, in round %d.%s", alarm["name"], alarm["round"], hint
            )


def _prompt_format(game: Game) -> dict[str, Any]:
    messages = {}
    for kind in game.kinds:
        blank = Task("", kind, (Message("user", "{task}"),), entry_point="{entry_point}")
        try:
            messages[kind] = [asdict(message) for message in game.opening(blank)]
        except Exception as error:  # a user's own game may need more of a task than its text
            log.warning("prompt.json lacks the prompt for %s tasks: making it raised %r.", kind, error)
    return {"messages": messages, "template": None, **game.exported}


@contextmanager
def new_folder(out: Path) -> Iterator[Path]:
    """Gives a draft, whose files reach `out` only once all are written."""
    try:
        is_new = not out.exists()
        out.mkdir(parents=True, exist_ok=True)
        if held := next(out.iterdir(), None):
            raise InputError(f"{out} is not empty: it holds {held.name}. Pass another --out.")
        scratch = TemporaryDirectory(prefix="unfinished-", dir=out)
    except OSError as error:
        raise InputError(f"cannot use {out} as a folder: {error.strerror}. Pass another --out.") from None
    from safetensors import SafetensorError

    try:
        with scratch as draft:
            yield Path(draft)
            for each in list(Path(draft).iterdir()):
                each.rename(out / each.name)
    except (OSError, SafetensorError) as error:
        raise CounterplayError(f"cannot write the export to {out}: {error}") from error
    finally:
        if is_new:
            with suppress(OSError):
                out.rmdir()  # only if it is empty: a failure leaves nothing behind


def command(
    run: RunArgument,
    out: Annotated[Path, typer.Option(help="A new or empty folder.")],
    checkpoint: CheckpointOption = "final",
    adapter: Annotated[
        bool, typer.Option("--adapter/--merged", help="The LoRA adapter alone, or merged into its base.")
    ] = False,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="model.dtype, or model.name if the base has moved."),
    ] = None,
) -> None:
    """Write a run's solver for transformers or vLLM, with its prompt and a model card.

    The run need not be finished. In a game of your own, the solver is whoever speaks first. An export that
    fails leaves nothing in the folder.
    """

    export(run, out=out, checkpoint=checkpoint, adapter=adapter, settings=changes(assignments, {}))
    print(printable(f"The {checkpoint} solver is in {out}. Its README.md has its rates, and how to load it."))
