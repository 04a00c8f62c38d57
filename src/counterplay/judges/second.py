"""The held-out judge beside the one that pays. A case says which of them it is for."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from counterplay.core.game import Game
from counterplay.core.judging import Case, Judge, Ruling
from counterplay.errors import InputError
from counterplay.recipes.schema import Recipe


@dataclass(frozen=True, eq=False)
class TwoJudges:
    first: Judge
    second: Judge

    @property
    def spent(self) -> Mapping[str, int]:
        total = Counter(self.first.spent)
        total.update(self.second.spent)
        return total

    def rule(self, cases: Sequence[Case]) -> list[Ruling]:
        rulings: dict[Case, Ruling] = {}
        for judge, is_second in ((self.first, False), (self.second, True)):
            if own := [case for case in cases if case.for_second == is_second]:
                rulings |= zip(own, judge.rule(own), strict=True)
        return [rulings[case] for case in cases]


def check_second(recipe: Recipe, game: Game) -> None:
    first, second, base = recipe.judge, recipe.judge.second, recipe.model.name
    if game.needs_second_judge and not second:
        raise InputError("this recipe measures by a second judge, but names none. Set judge.second.model.")
    if second and game.needs_judge and not game.needs_second_judge:
        raise InputError("judge.second is set, but the game's settings never ask it. See docs/judges.md.")
    if second and (first.model or base, first.url) == (second.model or base, second.url):
        raise InputError(
            "judge.second.model is the judge that pays, so it would share its faults. Name another."
        )
