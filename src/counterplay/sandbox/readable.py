"""The files that confined processes may read."""

import site
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path

_SYSTEM = (
    "/lib",
    "/lib64",
    "/usr/lib",
    "/usr/lib64",
    "/usr/local/lib",
    "/usr/share/zoneinfo",
    "/etc/ld.so.cache",
    "/dev/urandom",
)
_INSTALLED = ("site-packages", "dist-packages")


def python_files() -> list[Path]:
    """The standard library, installed packages and shared libraries.

    Not all of sys.path, which an editable install extends to a checkout with its data and runs.
    """
    return _existing(
        [
            *_SYSTEM,
            Path(sys.base_prefix, "lib"),
            sysconfig.get_path("stdlib"),
            sysconfig.get_path("platstdlib"),
            *site.getsitepackages(),
            *(entry for entry in sys.path if Path(entry).name in _INSTALLED),
        ]
    )


def importable_files() -> list[Path]:
    """For tests alone: the modules and packages of editable installs and of PYTHONPATH, not their folders."""
    standard = python_files()
    found: list[Path | str] = []
    for folder in _existing(sys.path):
        if not any(folder.is_relative_to(root) for root in standard):
            found += [*folder.glob("*.py"), *(marker.parent for marker in folder.glob("*/__init__.py"))]
    for name, module in list(sys.modules.items()):
        if name.startswith("__editable__"):  # setuptools maps such packages through an import hook
            for place in getattr(module, "MAPPING", {}).values():
                found += [place, f"{place}.py"]
    return _existing(found)


def _existing(paths: Iterable[Path | str]) -> list[Path]:
    return [path for path in dict.fromkeys(Path(path).absolute() for path in paths) if path.exists()]
