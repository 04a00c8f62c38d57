"""Load what a recipe names as `file.py:name`."""

import importlib.util
import sys
from pathlib import Path
from typing import Any

from counterplay.errors import InputError
from counterplay.seeds import derive
from counterplay.settings import suggest


def is_plugin(name: str) -> bool:
    return ".py:" in name


def load_plugin(reference: str) -> Any:
    """The object `name` of the user's own file. The file is trusted, and runs unconfined."""
    file, _, name = reference.rpartition(":")
    path = Path(file).expanduser().resolve()
    spec = importlib.util.spec_from_file_location(f"counterplay_plugin_{derive(str(path)):x}", path)
    if spec is None or spec.loader is None or not path.is_file():
        raise InputError(f"{reference}: there is no such Python file. Write it as path/to/file.py:name.")
    module = importlib.util.module_from_spec(spec)
    for stale in [each for each in sys.modules if each.startswith(f"{spec.name}.")]:  # of a package
        del sys.modules[stale]
    sys.modules[spec.name] = module  # dataclasses look their module up
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise InputError(f"{file} failed on import: {type(error).__name__}: {error}") from error
    if not hasattr(module, name):
        public = [key for key in vars(module) if not key.startswith("_")]
        raise InputError(f"{file} defines no '{name}'; {suggest(name, public)}")
    return getattr(module, name)
