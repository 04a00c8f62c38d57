import contextlib
import random
from pathlib import Path

import pytest

from counterplay.errors import InputError
from counterplay.recipes.games import build_game, schema_with
from counterplay.recipes.loading import load_recipe, parse_assignments, shipped_names, validate
from counterplay.recipes.schema import keys

RECIPE = """\
# café
extends = "auditor-tiny"

[auditor]
solver_prompt = '''
Écris:
{{ task }}'''

[schedule]
rounds = 3
"""


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(content, name="mine.toml"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    return write


@pytest.mark.parametrize("name", shipped_names())
def test_a_shipped_recipe_loads_and_survives_its_config_file(name):
    recipe = load_recipe(name)
    assert validate(recipe.model_dump(mode="json"), "config.json") == recipe


def test_layers_apply_in_order_extends_file_arm_changes(write):
    write("model.name = 'm'\nschedule = {rounds = 1, steps = 1, groups = 1, group_size = 2}", "base.toml")
    name = write(
        "extends = 'base.toml'\nschedule = {steps = 2, groups = 2, group_size = 3}\n"
        "[arms.wide.schedule]\ngroups = 3\ngroup_size = 4"
    )
    schedule = load_recipe(name, {"arm": "wide", "schedule.group_size": 5}).schedule
    assert (schedule.rounds, schedule.steps, schedule.groups, schedule.group_size) == (1, 2, 3, 5)
    assert (load_recipe(name).arm, load_recipe(name).schedule.groups) == ("direct", 2)


def test_a_recipes_own_controller_is_not_overruled_by_the_default_arm():
    assert load_recipe("auditor-tiny", {"controller.undo": True}).controller.profiles == ("direct",)
    for key, value in {"kind": "random", "profiles": ("bold", "strict"), "feedback": "gain"}.items():
        recipe = load_recipe("auditor-tiny", {f"controller.{key}": value})
        assert recipe.arm == "thompson" and "direct" not in recipe.controller.profiles


def test_every_profile_has_a_fixed_arm_and_a_standard_arm_can_be_adjusted(write):
    name = write("extends = 'auditor-tiny'\nauditor.profiles.mine.cost = 2\narms.direct.schedule.steps = 3")
    for profile in [*build_game(load_recipe(name)).rotation, "tempted", "mine"]:
        assert load_recipe(name, {"arm": f"fixed-{profile}"}).controller.profiles == (profile,)
    direct = load_recipe(name, {"arm": "direct"})
    assert (direct.controller.profiles, direct.schedule.steps) == (("direct",), 3)


def test_a_path_starts_from_the_file_that_names_it(write, tmp_path):
    for name in ("a/t.jsonl", "a/c.py", "a/b/t.jsonl", "t.jsonl"):
        write("", name)
    write("model.name = 'org/m'\ntasks.loop = 't.jsonl'\ncontroller.kind = 'c.py:pick'", "a/base.toml")
    name = write("extends = '../base.toml'\ntasks.source = ['t.jsonl', 'mbpp']", "a/b/mine.toml")
    recipe = load_recipe(name, {"tasks.validation": "t.jsonl"})
    assert [each.source for each in recipe.tasks.sources] == [f"{tmp_path}/a/b/t.jsonl", "mbpp"]
    assert (recipe.tasks.loop, recipe.tasks.validation) == (f"{tmp_path}/a/t.jsonl", f"{tmp_path}/t.jsonl")
    assert (recipe.controller.kind, recipe.model.name) == (f"{tmp_path}/a/c.py:pick", "org/m")


def test_a_folder_of_runs_does_not_hide_the_built_in_model(write):
    write("{}", "auditor-tiny/thompson-0/config.json")
    assert load_recipe("auditor-smol", {"model.name": "auditor-tiny"}).model.name == "auditor-tiny"


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("schedule.rounds", " 4", 4),
        ("update.learning_rate", "1e-5", 1e-5),
        ("update.clip", ".5", 0.5),
        ("update.scale_advantages", "True", True),
        ("model.name", "2024", "2024"),
        ("model.name", "'a b'", "a b"),
        ("tasks.columns.prompt", "true", "true"),
        ("auditor.solver_prompt", "{{ task }} x=1", "{{ task }} x=1"),
        ("auditor.solver_prompt", "[INST] {{ task }}", "[INST] {{ task }}"),
        ("controller.profiles", '["bold", "strict"]', ["bold", "strict"]),
        ("controller.profiles", "[bold,strict]", ["bold", "strict"]),
        ("controller.profiles", "bold", ["bold"]),
        ("auditor.profiles.mine.catch", "3", 3),
    ],
)
def test_set_reads_values_as_they_are_typed(key, text, value):
    found = load_recipe("auditor-tiny", parse_assignments([f"{key}={text}"])).model_dump(mode="json")
    for part in key.split("."):
        found = found[part]
    assert found == value


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_files_as_editors_save_them(write, encoding, line_end):
    saved = write(RECIPE.replace("\n", line_end).encode(encoding), "saved.TOML")
    assert load_recipe(saved) == load_recipe(write(RECIPE))
    assert load_recipe(saved).auditor.solver_prompt == "Écris:\n{{ task }}"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[schedule]\nronds = 1", "schedule: unknown key 'ronds'; did you mean 'rounds'?"),
        ("[shedule]", "did you mean 'schedule'?"),
        ("rounds = 1", "did you mean 'schedule.rounds'?"),
        ("schedule.rounds = -1", "schedule.rounds: it must be greater than or equal to 0, not -1."),
        ("schedule = 3", "schedule: it must be a table of keys, not 3."),
        ("update.kl = nan", "update.kl: it must be a finite number"),
        ("controller.profiles = 'bold'", "controller.profiles: it must be a list"),
        ("controller.kind = 'thomson'", "did you mean 'thompson'?"),
        ("tasks.source = 3", "tasks.source: it must be text"),
        ("tasks.source = [{source = 'a', weight = 0}]", "weight: it must be greater than 0"),
        ("auditor.solver_prompt = '{{ tsk }}'", "did you mean 'task'?"),
        ("auditor.profiles.direct.cost = 1", "change auditor.values"),
        ("arm = 'fixed-defualt'", "did you mean 'fixed-default'?"),
        ("arms = ['a']", "write each arm as a table"),
        (
            "arm = \u201cdirect\u201d",
            "line 2, column 7), in 'arm = \u201cdirect\u201d'. Use straight quotes.",
        ),
        ("seed\u00a0= 1", "no-break"),
        ('tasks.source = "C:\\data\\x"', "'single quotes'"),
        ("seed: 1", "key = value"),
        ("seed = 1\nseed = 2\n", "once"),
        ("seed = " + "[" * 5000, "cannot be read"),
        ("seed = " + "1" * 5000, "cannot be read"),
        ("#" * (1 << 20), "over 1 MB"),
    ],
    ids=lambda text: text[:30],
)
def test_a_fault_names_the_file_the_place_and_the_cure(write, content, message):
    with pytest.raises(InputError) as raised:
        load_recipe(write(f"extends = 'auditor-tiny'\n{content}"))
    assert str(raised.value).startswith("mine.toml") and message in str(raised.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "Pass --model"),
        ("extends = 'mine.toml'", "circle"),
        ("extends = 'auditor-tny'", r"mine\.toml: extends: .* did you mean 'auditor-tiny'"),
        (b"\x80\x81\x82\x83\x84", "Save it as UTF-8"),
    ],
)
def test_files_that_are_no_recipe(write, content, message):
    with pytest.raises(InputError, match=message):
        load_recipe(write(content))


def test_any_value_for_any_key_gives_a_recipe_or_one_message():
    rng = random.Random(100)
    values = [
        "",
        "-1",
        "1e999",
        "x",
        "[]",
        "[[1]]",
        "{}",
        "{a=1}",
        "true",
        "~nobody-here/x",
        "x" * 5000,
        "\0",
    ]
    values += ["a.py:", "\0.py:x", "1979-05-27", "{{", "'", "1\nb=2", "[{}]", "9" * 5000]
    for key in [*keys(schema_with()), "arms", "extends", ".", "a..b", "seed.x"]:
        for value in rng.sample(values, 4):
            with contextlib.suppress(InputError):
                build_game(load_recipe("auditor-tiny", parse_assignments([f"{key}={value}"])))
