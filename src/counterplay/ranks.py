"""The processes of one run. All play the same loop on the same state, and share out only what is costly.

So every rank must call these methods in the same order. This class is the case of a lone process.
"""

import os
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class Ranks:
    @property
    def index(self) -> int:
        return 0

    @property
    def count(self) -> int:
        return 1

    def each(self, work: Callable[[], Result]) -> list[Result]:
        """Every rank's result. A `CounterplayError` on one is raised on all."""
        return [work()]

    def add_up(self, tensor: Any) -> None:
        """Replace a tensor with its sum over the ranks."""

    def first(self, work: Callable[[], Result]) -> Result:
        """Done by the first rank, for all."""
        leads = self.index == 0
        return self.each(lambda: [work()] if leads else [])[0][0]

    def own(self, keys: Sequence[Hashable]) -> list[int]:
        """The places of this rank's share. Equal keys go to one rank."""
        order = {key: number for number, key in enumerate(dict.fromkeys(keys))}
        return [place for place, key in enumerate(keys) if order[key] % self.count == self.index]

    def share(
        self, work: Callable[[list[Item]], Sequence[Result]], items: Sequence[Item], keys: Sequence[Hashable]
    ) -> list[Result]:
        """What `work` would give for all of the items."""
        places = self.own(keys)
        shares = self.each(lambda: list(zip(places, work([items[place] for place in places]), strict=True)))
        results = {place: result for share in shares for place, result in share}
        return [results[place] for place in range(len(items))]


ALONE = Ranks()


def launched() -> tuple[int, int]:
    """This process's rank and their number, as torchrun gives them."""
    count = int(os.environ.get("WORLD_SIZE") or 1) if "LOCAL_RANK" in os.environ else 1
    return int(os.environ["RANK"]) if count > 1 else 0, count
