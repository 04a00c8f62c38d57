"""Writes that a crash or a full disk cannot leave half done."""

import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

Files = Mapping[str, bytes]
"""Contents by relative path."""


def as_json(value: Any) -> bytes:
    return json.dumps(value, indent=2, allow_nan=False).encode() + b"\n"


def replace_file(path: Path, content: bytes, scratch: Path) -> None:
    """`scratch` is a folder on the same file system, so that no stray file ever lies beside `path`."""
    _write(scratch / "file", content)
    path.parent.mkdir(parents=True, exist_ok=True)
    (scratch / "file").replace(path)
    sync(path.parent)


def replace_folder(path: Path, files: Files, scratch: Path) -> None:
    """The folder appears whole or not at all. One that is already there is dropped first."""
    draft = scratch / "folder"
    shutil.rmtree(draft, ignore_errors=True)
    for name, content in files.items():
        _write(draft / name, content)
    for folder in {(draft / name).parent for name in files}:
        sync(folder)
    if path.exists():
        remove_folder(path, scratch)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft.rename(path)
    sync(path.parent)


def remove_folder(path: Path, scratch: Path) -> None:
    shutil.rmtree(scratch / "removed", ignore_errors=True)
    scratch.mkdir(exist_ok=True)
    shutil.rmtree(path.rename(scratch / "removed"))


def read_folder(path: Path) -> dict[str, bytes]:
    return {
        file.relative_to(path).as_posix(): file.read_bytes() for file in path.rglob("*") if file.is_file()
    }


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    sync(path)
