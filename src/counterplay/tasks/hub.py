"""Data sets on the Hugging Face hub. Only data files are fetched, so a loading script is never run."""

import logging
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from counterplay.errors import CounterplayError, InputError
from counterplay.settings import suggest
from counterplay.tasks.parts import Part, is_data_file, split_in_name

_ADDRESS = re.compile(r"(?P<name>\w[\w.+-]*(?:/\w[\w.-]*)?)(?:@(?P<revision>[\w./-]+))?(?::(?P<choice>.+))?")


@dataclass(frozen=True)
class HubSet:
    repository: str
    files: str = "*"
    """A pattern for its data files."""
    revision: str | None = None


SHORT_NAMES = {
    "humaneval": HubSet("openai/openai_humaneval"),
    "humaneval+": HubSet("evalplus/humanevalplus"),
    "mbpp": HubSet("google-research-datasets/mbpp", "full/*"),
    "mbpp-sanitized": HubSet("google-research-datasets/mbpp", "sanitized/*"),
    "mbpp+": HubSet("evalplus/mbppplus"),
    # The conversion holds each problem twice: under `all`, and under its difficulty.
    "apps": HubSet("codeparrot/apps", "all/*", "refs/convert/parquet"),
    "livecodebench": HubSet("livecodebench/code_generation_lite", "test*.jsonl"),
    "gsm8k": HubSet("openai/gsm8k", "main/*"),
    "math500": HubSet("HuggingFaceH4/MATH-500"),
}


def is_hub_name(source: str) -> bool:
    address = _ADDRESS.fullmatch(source)
    if address is None or is_data_file(PurePosixPath(address["name"])):
        return False
    return "/" in address["name"] or address["name"].lower() in SHORT_NAMES


def hub_parts(source: str) -> list[Part]:
    """Fetch `NAME[@REVISION][:CHOICE]` into the hub's cache. CHOICE is a config, a split, both, or files."""
    from huggingface_hub import snapshot_download

    address = _ADDRESS.fullmatch(source)
    assert address is not None
    name = address["name"].lower()
    known = (each for short, each in SHORT_NAMES.items() if name in (short, each.repository.lower()))
    wanted = next(known, HubSet(address["name"]))
    revision = address["revision"] or wanted.revision
    listed, folder = _list_files(wanted.repository, revision, source)
    files = _choose(listed, wanted.files, address["choice"], source)
    if folder is not None:
        notice = "%s: the hub cannot be reached, so only the cached files are read: %s"
        logging.getLogger("counterplay").warning(notice, source, ", ".join(files))
    try:
        folder = folder or Path(
            snapshot_download(wanted.repository, repo_type="dataset", revision=revision, allow_patterns=files)
        )
    except Exception as error:  # the HTTP client, and so what a failure raises, differs between releases
        fault = str(error).strip().partition("\n")[0]
        raise CounterplayError(
            f"{source}: the download failed ({fault}). Try again; for a gated set, run `hf auth login` first."
        ) from error
    return [Part(folder / file, split_in_name(PurePosixPath(file))) for file in files]


def _list_files(repository: str, revision: str | None, source: str) -> tuple[list[str], Path | None]:
    """The data set's files. If the hub is out of reach: the cached ones, and their folder."""
    from huggingface_hub import HfApi, errors, snapshot_download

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
        folder = Path(cached)
        return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*")), folder


def _choose(listed: list[str], default: str, choice: str | None, source: str) -> list[str]:
    data = [file for file in listed if is_data_file(PurePosixPath(file))]
    files = [file for file in data if fnmatchcase(file, default)]
    if choice:
        files = _matching(files, choice) or _matching(data, choice)
        if data and not files:
            labels = sorted({label for file in data for label in _labels(file)} - {""})
            raise InputError(f"{source}: the data set has no '{choice}'; {suggest(choice, labels)}")
    if not files:
        raise InputError(
            f"{source}: the data set has no data files, and a loading script is never run. "
            "Add @refs/convert/parquet to the name, for the hub's conversion."
        )
    files = [file for file in files if file.endswith(".parquet")] or files  # some sets hold both forms
    configs = sorted({_config(file) for file in files})
    if len(configs) > 1 and not re.search("[*,]", choice or ""):
        if "default" not in configs:
            name = source.partition(":")[0]
            raise InputError(f"{source}: choose one of {', '.join(configs)}, as in {name}:{configs[-1]}.")
        files = [file for file in files if _config(file) == "default"]
    return files


def _matching(files: list[str], choice: str) -> list[str]:
    def matches(file: str, pattern: str) -> bool:
        return fnmatchcase(file, pattern) or set(pattern.split("/")) <= _labels(file)

    return [file for file in files if any(matches(file, pattern) for pattern in choice.split(","))]


def _labels(file: str) -> set[str]:
    return {_config(file), split_in_name(PurePosixPath(file))}


def _config(file: str) -> str:
    folder = file.partition("/")[0]
    is_config = folder not in (file, "data") and not split_in_name(PurePosixPath(folder))
    return folder if is_config else "default"
