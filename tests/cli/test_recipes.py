import re

import pytest

from counterplay.recipes.loading import load_recipe, own_arms, shipped_names


def test_each_shipped_recipe_is_listed_with_what_it_is_for(command):
    listed = command("recipes").out
    assert all(re.search(rf"^{name}\n    \w", listed, re.MULTILINE) for name in shipped_names())


@pytest.mark.parametrize("name", shipped_names())
def test_what_is_written_out_loads_back_even_with_its_defaults_spelt_out(command, tmp_path, name):
    path = tmp_path / "mine.toml"
    assert command("recipes", name, "--out", path).status == 0
    text = path.read_text(encoding="utf-8")
    assert text == command("recipes", name).out and "## Episodes in a group.\n" in text
    for changes in ({}, *({"arm": arm} for arm in own_arms(name))):
        assert load_recipe(str(path), changes) == load_recipe(name, changes)
    path.write_text(re.sub(r"^#(?!#|.*\(unset\)) ?", "", text, flags=re.MULTILINE), encoding="utf-8")
    assert "\nclip = " in path.read_text(encoding="utf-8") and load_recipe(str(path)) == load_recipe(name)


def test_a_recipe_of_ones_own_is_flattened_whatever_its_values(command, tmp_path):
    (tmp_path / "rows.jsonl").touch()
    (tmp_path / "own.toml").write_text(
        r"""
        extends = "auditor-tiny"
        tasks.source = ["mbpp", {source = "rows.jsonl", weight = 2}]
        auditor.solver_prompt = "\n''' \\ \u00e9 \"\r\n{{ task }}'"
        auditor.profiles."my own".caught = -3
        judge.request = {a = {b = [true]}}
        arms."x y".update.kl = 0.1
        """
    )
    assert command("recipes", tmp_path / "own.toml", "--out", tmp_path / "far/flat.toml").status == 0
    flat, own = (load_recipe(str(tmp_path / name), {"arm": "x y"}) for name in ("far/flat.toml", "own.toml"))
    assert flat == own


def test_a_file_is_never_overwritten(command, tmp_path):
    (tmp_path / "mine.toml").write_text("edited")
    ended = command("recipes", "debate-tiny", "--out", tmp_path / "mine.toml")
    assert (ended.status, "another --out" in ended.err) == (2, True)
    assert (tmp_path / "mine.toml").read_text() == "edited"
