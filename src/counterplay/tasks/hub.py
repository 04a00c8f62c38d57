"""The files of a data set, in a folder or on the Hugging Face hub, and the split that each belongs to.

Only the README and data files are fetched, so a loading script is never run.
"""

import glob
import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from counterplay.errors import CounterplayError, InputError
from counterplay.settings import suggest
from counterplay.tasks.files import SUFFIXES, list_columns
from counterplay.tasks.formats.contests import APPS_QUESTION

log = logging.getLogger("counterplay")

SPLIT_WORDS = {  # those of the `datasets` library, and a few more that mean "held out"
    **dict.fromkeys(("train", "training"), "train"),  #: The training set.
    **dict.fromkeys(("loop", "dev"), "loop"),  #: The loop set.
    #: The loop set if there is a test split, and else the validation set.
    **dict.fromkeys(("validation", "valid", "val"), "validation"),
    #: The validation set.
    **dict.fromkeys(("test", "testing", "eval", "evaluation", "holdout", "heldout"), "test"),
}
_SPLIT_WORD = re.compile(rf"(?<![a-z])({'|'.join(SPLIT_WORDS)})(?:set|data|split)?(?![a-z])")
_SHARD = re.compile(r"(\w+)-\d{5}-of-\d{5}")
_NOT_DATA = {"dataset_info", "dataset_infos", "dataset_dict", "state", "metadata", "config"}
_ADDRESS = re.compile(r"(?P<name>\w[\w.+-]*(?:/\w[\w.-]*)?)(?:@(?P<revision>[\w./-]+))?(?::(?P<choice>.+))?")
_CONVERSION = "refs/convert/parquet"


@dataclass(frozen=True)
class Part:
    path: Path
    """A file, or the folder of one APPS problem."""
    split: str = ""
    """As its publisher names it."""


class HubSet(NamedTuple):
    repository: str
    files: str = ""
    """A pattern for its data files, where its README is not asked."""
    revision: str | None = None


class _File(NamedTuple):
    name: str
    config: str
    split: str


SHORT_NAMES = {
    "humaneval": HubSet("openai/openai_humaneval"),
    "humaneval+": HubSet("evalplus/humanevalplus"),
    "mbpp": HubSet("google-research-datasets/mbpp", "full/*"),
    "mbpp-sanitized": HubSet("google-research-datasets/mbpp", "sanitized/*"),
    "mbpp+": HubSet("evalplus/mbppplus"),
    # The conversion holds each problem twice: under `all`, and under its difficulty.
    "apps": HubSet("codeparrot/apps", "all/*", _CONVERSION),
    "livecodebench": HubSet("livecodebench/code_generation_lite", "test*.jsonl"),
    "gsm8k": HubSet("openai/gsm8k", "main/*"),
    "math500": HubSet("HuggingFaceH4/MATH-500"),
}


def usual_split(name: str) -> str:
    """`train`, `loop`, `validation` or `test`, where the name of a split holds a word for one."""
    meanings = [SPLIT_WORDS[word] for word in _SPLIT_WORD.findall(name.lower())]
    return meanings[-1] if meanings else ""


def is_hub_name(source: str) -> bool:
    address = _ADDRESS.fullmatch(source)
    if address is None or _is_data(address["name"]) or address["name"].endswith(".py"):
        return False
    return "/" in address["name"] or address["name"].lower() in SHORT_NAMES


def folder_parts(folder: Path, choice: str | None) -> list[Part]:
    """Its APPS problems, if it has any; otherwise its data files."""
    if problems := sorted(file.parent.relative_to(folder) for file in folder.rglob(APPS_QUESTION)):
        files = [_File(path.as_posix(), "default", _split_in_path(path.as_posix())) for path in problems]
    else:
        files = _declared(folder, names := _names_in(folder))
        files = files or [_File(name, "default", _split_in_path(name)) for name in names if _is_data(name)]
    if not files:
        raise InputError(
            f"{folder}: the folder holds no task file. Its files must end in {', '.join(SUFFIXES)}."
        )
    chosen = _choose(files, choice, str(folder))
    return [Part(folder / file.name, file.split) for file in (chosen if choice else _usual(chosen, folder))]


def hub_parts(source: str) -> list[Part]:
    """Fetch `NAME[@REVISION][:CHOICE]` into the hub's cache. CHOICE is a config, a split, both, or files."""
    address = _ADDRESS.fullmatch(source)
    assert address is not None
    name, choice = address["name"].lower(), address["choice"]
    known = (each for short, each in SHORT_NAMES.items() if name in (short, each.repository.lower()))
    wanted = next(known, HubSet(address["name"]))
    wanted = wanted._replace(revision=address["revision"] or wanted.revision)
    names, cached = _list_files(wanted, source)
    files = []
    if "README.md" in names and not wanted.files and wanted.revision != _CONVERSION:
        files = _declared(cached or _fetch(wanted, ["README.md"], source), names)
    files = files or _undeclared(names)
    if not files:
        raise InputError(
            f"{source}: the data set has no data files, and a loading script is never run. "
            f"Add @{_CONVERSION} to the name, for the hub's conversion."
        )
    if usual := [file for file in files if fnmatchcase(file.name, wanted.files)]:
        files = usual if not choice or _matching(usual, choice) else files
    files = _choose(files, choice, source.partition(":")[0])
    files = files if choice or wanted.files else _usual(files, source)
    chosen = [file.name for file in files]
    if any("partial-" in name for name in chosen):
        log.warning("%s: the hub has converted only the first part of this data set.", source)
    if cached:
        log.warning(
            "%s: the hub cannot be reached, so only cached files are read: %s", source, ", ".join(chosen)
        )
    folder = cached or _fetch(wanted, chosen, source)
    return [Part(folder / file.name, file.split) for file in files]


def _list_files(wanted: HubSet, source: str) -> tuple[list[str], Path | None]:
    """The data set's files. If the hub is out of reach: the cached ones, and their folder."""
    from huggingface_hub import HfApi, errors, snapshot_download

    repository, _, revision = wanted
    try:
        listed = HfApi().dataset_info(repository, revision=revision, timeout=30).siblings or []
        return sorted(file.rfilename for file in listed), None
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError, errors.HFValidationError) as error:
        raise InputError(
            f"{source}: there is no such file or folder, and the hub shows no such data set. "
            "Check the name; for a private or gated set, run `hf auth login`."
        ) from error
    except Exception as outage:
        try:
            cached = snapshot_download(
                repository, repo_type="dataset", revision=revision, local_files_only=True, ignore_patterns="*"
            )
        except errors.LocalEntryNotFoundError:
            raise InputError(
                f"{source}: there is no such file or folder, no cached copy, and the hub cannot be reached. "
                "Check the name and the network, or download the set and give its path."
            ) from outage
        return _names_in(Path(cached)), Path(cached)


def _fetch(wanted: HubSet, names: list[str], source: str) -> Path:
    from huggingface_hub import snapshot_download

    (repository, _, revision), patterns = wanted, [glob.escape(name) for name in names]
    try:
        return Path(
            snapshot_download(repository, repo_type="dataset", revision=revision, allow_patterns=patterns)
        )
    except Exception as error:  # the HTTP client, and so what a failure raises, differs between releases
        fault = str(error).strip().partition("\n")[0]
        raise CounterplayError(
            f"{source}: the download failed ({fault}). Try again; for a gated set, run `hf auth login` first."
        ) from error


def _names_in(folder: Path) -> list[str]:
    return [path.relative_to(folder).as_posix() for path in sorted(folder.rglob("*")) if path.is_file()]


def _is_data(name: str) -> bool:
    path = PurePosixPath(name)
    hidden = any(part.startswith((".", "__")) for part in path.parts)
    is_metadata = path.suffix == ".json" and path.stem in _NOT_DATA
    return name.lower().removesuffix(".gz").endswith(SUFFIXES) and not (hidden or is_metadata)


def _split_in_path(name: str) -> str:
    path = PurePosixPath(name.lower())
    folders = [part for part in path.parent.parts if part in SPLIT_WORDS]
    words: list[str] = folders or _SPLIT_WORD.findall(str(path))
    shard = _SHARD.match(path.name)
    if shard and (path.parent.name == "data" or usual_split(shard[1])) and not folders and shard[1] != "data":
        return shard[1]
    return words[-1] if words else ""


def _declared(folder: Path, names: list[str]) -> list[_File]:
    """The files that the README's `configs` list. The default config comes first, and is named so too."""
    if "README.md" not in names or b"configs:" not in (folder / "README.md").read_bytes():
        return []
    from huggingface_hub import metadata_load
    from yaml import YAMLError

    try:
        configs = (metadata_load(folder / "README.md") or {}).get("configs") or []
        files = [
            file for config in configs if isinstance(config, dict) for file in _config_files(config, names)
        ]
    except (YAMLError, ValueError, TypeError, KeyError, AttributeError) as error:
        fault = str(error).partition("\n")[0]
        raise InputError(
            f"{folder / 'README.md'}: its `configs` cannot be read ({fault}). Correct them."
        ) from None
    return list(dict.fromkeys(files))


def _config_files(config: dict[str, Any], names: list[str]) -> Iterator[_File]:
    from fsspec.utils import glob_translate

    def listed(value: Any) -> list[Any]:
        return value if isinstance(value, list) else [value]

    labels = [str(config["config_name"]), *(["default"] if config.get("default") else [])]
    for entry in listed(config.get("data_files", "**")):
        split, patterns = (str(entry["split"]), entry["path"]) if isinstance(entry, dict) else (None, entry)
        for pattern in listed(patterns):
            wanted = re.compile(glob_translate(str(PurePosixPath(config.get("data_dir") or "", pattern))))
            for name in filter(_is_data, filter(wanted.match, names)):
                yield from (_File(name, label, split or _split_in_path(name)) for label in labels)


def _undeclared(names: list[str]) -> list[_File]:
    """With no README to say so, each top folder is a config, as in the hub's conversions."""
    files = []
    for name in filter(_is_data, names):
        top = name.partition("/")[0]
        is_config = top not in (name, "data") and not usual_split(top)
        files.append(_File(name, top if is_config else "default", _split_in_path(name)))
    parquet = {(file.config, file.split) for file in files if file.name.endswith(".parquet")}
    # Some sets hold a split in two forms.
    return [file for file in files if file.name.endswith(".parquet") or file[1:] not in parquet]


def _choose(files: list[_File], choice: str | None, source: str) -> list[_File]:
    chosen = _matching(files, choice) if choice else files
    if not chosen:
        labels = sorted({label for file in files for label in file[1:]} - {""})
        raise InputError(f"{source}: the data set has no '{choice}'; {suggest(choice or '', labels)}")
    configs = sorted({file.config for file in chosen})
    if len(configs) > 1 and not re.search("[*,.]", choice or ""):
        if "default" not in configs:
            raise InputError(f"{source}: choose one of {', '.join(configs)}, as in {source}:{configs[-1]}.")
        chosen = [file for file in chosen if file.config == "default"]
    chosen = list({file.name: file for file in chosen}.values())
    return _usual(chosen, source) if choice in configs else chosen


def _matching(files: list[_File], choice: str) -> list[_File]:
    def matches(file: _File, pattern: str) -> bool:
        return fnmatchcase(file.name, pattern) or set(pattern.split("/")) <= {file.config, file.split}

    return [file for file in files if any(matches(file, pattern) for pattern in choice.split(","))]


def _usual(files: list[_File], source: object) -> list[_File]:
    """Beside a training split, a file of no usual split is neither trained on nor held out."""
    others = [file for file in files if not usual_split(file.split)]
    if not others or not any(usual_split(file.split) == "train" for file in files):
        return files
    names = list(dict.fromkeys(file.split or file.name for file in others))
    notice = "%s: not read, as no training or evaluation split: %s. To read one, add :%s to the source."
    log.warning(notice, source, list_columns(names), names[0])
    return [file for file in files if usual_split(file.split)]
