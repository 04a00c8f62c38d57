"""What only the first of several ranks does, for all of them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, cast

from counterplay.core.judging import Case, Judge, Ruling
from counterplay.ranks import Ranks
from counterplay.runs.folder import RunFolder


class _Folder:
    """Only the first rank touches the disk, so hosts need no shared one."""

    def __init__(self, folder: RunFolder, ranks: Ranks) -> None:
        self.path, self._folder, self._ranks = folder.path, folder, ranks

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return lambda *arguments: self._ranks.first(lambda: getattr(self._folder, name)(*arguments))

    @contextmanager
    def claimed(self) -> Iterator[None]:
        with ExitStack() as stack:
            self._ranks.first(lambda: stack.enter_context(self._folder.claimed()))
            yield


def kept_by_first(folder: RunFolder, ranks: Ranks) -> RunFolder:
    return folder if ranks.count == 1 else cast(RunFolder, _Folder(folder, ranks))


class _Judge:
    """Only the first rank asks a server, so its budget, cache and limit on requests hold for all."""

    def __init__(self, judges: Sequence[Judge], ranks: Ranks) -> None:
        self._judges, self._ranks = judges, ranks

    @property
    def spent(self) -> Mapping[str, int]:
        return self._ranks.first(lambda: dict(self._judges[0].spent))

    def rule(self, cases: Sequence[Case]) -> list[Ruling]:
        return self._ranks.first(lambda: self._judges[0].rule(cases))


def ask_from_first(build: Callable[[], Judge | None], ranks: Ranks) -> Judge | None:
    judges: list[Judge] = []

    def has_built() -> bool:
        judges.extend(filter(None, [build()]))
        return bool(judges)

    return _Judge(judges, ranks) if ranks.first(has_built) else None
