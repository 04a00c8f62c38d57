import re
import runpy
from pathlib import Path

from counterplay.recipes.loading import load_recipe

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/recipes.md").read_text(encoding="utf-8")


def test_the_reference_of_keys_is_current():
    script = runpy.run_path(str(ROOT / "scripts/document_keys.py"))
    assert script["page"]() == PAGE, "run python scripts/document_keys.py"


def test_the_pages_example_loads(tmp_path):
    (tmp_path / "mine.toml").write_text(re.search(r"```toml\n(.*?)```", PAGE, re.DOTALL)[1])
    recipe = load_recipe(str(tmp_path / "mine.toml"), {"arm": "gain"})
    assert (recipe.controller.feedback, recipe.schedule.rounds) == ("gain", 4)
