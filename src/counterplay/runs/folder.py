"""The run folder, which is a run's only state. docs/reference/run-folder.md gives its format."""

import fcntl
import gzip
import json
import logging
import os
import shutil
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from counterplay.errors import CounterplayError, InputError
from counterplay.runs.config import FORMAT, Config
from counterplay.runs.state import State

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


METRICS, EPISODES, FINDINGS = LOGS = ("metrics.jsonl", "episodes.jsonl.gz", "findings.jsonl")
KEPT_CHECKPOINTS = 2
CHECKSUMS = "checksums.json"
REDIRECTS = (".log", ".out", ".err")
"""A shell or a job scheduler may have opened such a file in the folder before the run begins."""


class RunFolder:
    """The three logs grow as the run goes, and a resume cuts them back to its checkpoint. Every other file
    that the trainer writes appears whole or not at all."""

    #: `config.json`: What the run was started with.
    #: `tasks.json`: The tasks of each set, and those that were left out.
    #: `metrics.jsonl`: A row for each step and each evaluation.
    #: `episodes.jsonl.gz`: A row for each episode.
    #: `findings.jsonl`: The rows of the episodes that you should read, such as disputed asserts.
    #: `summary.json`: What `train --json` prints. It is there only while the run is finished.
    #: `adapters/NAME/`: Each adapter at the last checkpoint, in PEFT's format, with its
    #: `decision_head.safetensors` if it has one. With `model.all_weights`, the whole model in
    #: `model.safetensors`.
    #: `snapshots/round-NNNN/NAME/`: The adapters after the warm start (round 0), at the peak, and every
    #: `logging.snapshot_rounds`.
    #: `checkpoints/NNNNNN/`: The last two checkpoints. Their content is internal.
    #: `judge.sqlite`, `judge.sqlite.second`: The replies of a judging server, and of a second one.
    #: `crossplay.json`: What `counterplay crossplay` last found, for the report.
    #: `tensorboard/`, `wandb.json`: Event files, and the run's id at Weights & Biases, under
    #: `logging.trackers`.
    def __init__(self, path: Path) -> None:
        self.path = path
        self._scratch = path / ".scratch"

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """The sole right to write here. The lock ends with the process, however that ends."""
        try:
            is_new = not self.path.exists()
            self.path.mkdir(parents=True, exist_ok=True)
            self._refuse_to_overwrite()
            lock = (self.path / ".lock").open("a")
        except OSError as error:
            raise InputError(
                f"cannot use {self.path} as a run folder: {error.strerror}. Pass another --out."
            ) from None
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(
                    f"another process is training in {self.path}. Stop it, or pass another --out."
                ) from None
            except OSError:
                logging.getLogger("counterplay").warning(
                    "%s is on a file system without locks. Start no second process there.", self.path
                )
            try:
                yield
            finally:
                shutil.rmtree(self._scratch, ignore_errors=True)
                if is_new and list(self.path.glob("*")) == [self.path / ".lock"]:
                    shutil.rmtree(self.path, ignore_errors=True)  # bad input leaves nothing behind

    def _refuse_to_overwrite(self) -> None:
        """A run that starts afresh replaces what is here, so there must be nothing to lose."""
        names = {each.name for each in self.path.glob("[!.]*") if each.suffix not in REDIRECTS}
        # The judge's cache is opened before the config is written.
        if all(name.startswith("judge.sqlite") for name in names) or self.checkpoints():
            return
        try:
            self.read_config()
        except InputError:
            raise InputError(f"{self.path} holds other files and is not a run. Pass another --out.") from None
        if names & {"adapters", "summary.json"}:
            raise InputError(
                f"{self.path} holds a run's results but no checkpoint to resume from. Pass another --out."
            )

    def read_config(self) -> Config:
        path = self.path / "config.json"
        try:
            table = json.loads(path.read_bytes())
            if isinstance(table, dict) and isinstance(table.get("format"), int) and table["format"] > FORMAT:
                raise InputError(
                    f"{path} has format {table['format']}, from a later counterplay. Upgrade to open it."
                )
            return Config.model_validate(table)
        except (OSError, ValueError):
            raise InputError(
                f"{self.path} is not a run folder: its config.json is missing or damaged."
            ) from None

    def read_tasks(self) -> dict[str, list[dict[str, str]]]:
        path = self.path / "tasks.json"
        try:
            return dict(json.loads(path.read_bytes()))
        except (OSError, TypeError, ValueError):
            raise InputError(f"{path} is missing or damaged. Restore it from a copy.") from None

    def write(self, name: str, value: Any) -> None:
        with self._writing():
            replace_file(self.path / name, as_json(value), self._scratch)

    def append(self, log: str, rows: Iterable[Mapping[str, Any]]) -> int:
        """Add rows to a log, and return its new length."""
        content = "".join(json.dumps(row, allow_nan=False) + "\n" for row in rows).encode()
        if content and log.endswith(".gz"):  # one gzip member each time, so the file can be cut between them
            content = gzip.compress(content, compresslevel=3, mtime=0)
        with self._writing(), (self.path / log).open("ab") as file:
            file.write(content)
            return file.tell()

    def rows(self, log: str) -> Iterator[dict[str, Any]]:
        """A log's rows. A last one that is still being written is passed over."""
        if not (self.path / log).exists():
            return
        with (gzip.open if log.endswith(".gz") else open)(self.path / log, "rb") as file:
            try:
                yield from (json.loads(line) for line in file if line.endswith(b"\n"))
            except EOFError:
                return

    def rewind(self, state: State) -> None:
        """Cut from the logs what was written after this state."""
        for log in LOGS:
            path, length = self.path / log, state.logs.get(log, 0)
            if (path.stat().st_size if path.exists() else 0) < length:
                raise InputError(
                    f"{path} is shorter than its checkpoint says. Restore it, or pass another --out."
                )
            if path.exists():
                os.truncate(path, length)

    def checkpoints(self) -> list[Path]:
        """Oldest first."""
        return sorted(self.path.glob("checkpoints/" + "[0-9]" * 6))

    def read_checkpoint(self) -> tuple[State, Files]:
        latest = self.checkpoints()[-1]
        with suppress(OSError, KeyError, ValueError):
            files = read_folder(latest)
            sums = json.loads(files[CHECKSUMS])
            if all(zlib.crc32(files[name]) == sums[name] for name in sums):
                return State.model_validate_json(files["state.json"]), files
        has_another = len(self.checkpoints()) > 1
        cure = "Remove it to go back to the checkpoint before." if has_another else "Pass another --out."
        raise InputError(f"{latest} is damaged. {cure}")

    def save_checkpoint(self, state: State, files: Files) -> None:
        """`files` holds the adapters under `adapters/`, and whatever else the trainer keeps."""
        earlier = self.checkpoints()
        number = int(earlier[-1].name) + 1 if earlier else 0
        with self._writing():
            for log in state.logs:
                sync(self.path / log)
            content = {**files, "state.json": as_json(state.model_dump(mode="json"))}
            content[CHECKSUMS] = as_json({name: zlib.crc32(data) for name, data in content.items()})
            replace_folder(self.path / "checkpoints" / f"{number:06d}", content, self._scratch)
            for old in self.checkpoints()[:-KEPT_CHECKPOINTS]:
                remove_folder(old, self._scratch)
            for name in (name for name in files if name.startswith("adapters/")):
                replace_file(self.path / name, files[name], self._scratch)

    def snapshots(self) -> dict[int, Path]:
        """By round. Each holds a folder for each adapter, in PEFT's format."""
        return {int(path.name[6:]): path for path in sorted(self.path.glob("snapshots/round-[0-9]*[0-9]"))}

    def read_snapshot(self, round: int) -> Files:
        if round not in self.snapshots():
            raise InputError(f"{self.path / 'snapshots'} has lost round {round}. Restore it from a copy.")
        return read_folder(self.snapshots()[round])

    def save_snapshot(self, round: int, files: Files) -> None:
        with self._writing():
            replace_folder(self.path / "snapshots" / f"round-{round:04d}", files, self._scratch)

    def prune_snapshots(self, kept: Collection[int]) -> None:
        with self._writing():
            for round, path in self.snapshots().items():
                if round not in kept:
                    remove_folder(path, self._scratch)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise WriteError(
                f"cannot write to {self.path}: {error.strerror}. The last checkpoint is whole; "
                "once that is mended, the same command resumes from it."
            ) from error


class WriteError(CounterplayError):
    """The run folder cannot be written, so there is no use in trying to save."""
