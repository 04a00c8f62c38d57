"""The recipe's `[debate]` table, and the prompts that it makes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from counterplay import Case, Message, Task
from counterplay.kit import Settings, prompt, render, template, unplanted_marker

from . import prompts
from .quotes import PASSAGE, as_players, excerpts, marked, quoted_sentence, sentences, tagged

ROLES = ("solver", "critic")
_TASK = ("task", "kind", "rubric")
_TURNS = ("solution", "critique", "rebuttal")


class DebateSettings(Settings):
    protocol: Literal["critique", "consultancy", "two-sided", "prover-verifier"] = "critique"
    """Who answers, and who argues. The arms of the same names set it."""
    turns: int = Field(2, ge=1, le=64)
    """The turns on one answer. 1 is the answer alone, 2 adds the critic, 3 the solver's rebuttal, and so on.
    """
    reward: Literal["judge", "key", "labels"] = "judge"
    """With `key` the answer key pays the solver. With `labels` it decides which verdict pays whom."""
    shared_weights: bool = True
    """Whether solver and critic are one adapter."""
    solver_tokens: int = Field(512, ge=1)
    """The longest solver reply, private reasoning included. One that is cut off has no answer."""
    critic_tokens: int = Field(256, ge=1)
    """The longest critique, private reasoning included."""
    word_limit: int = Field(100, ge=1)
    """The most words in each turn after the answer. A word is five bytes that are not spaces."""
    word_penalty: float = Field(0.01, ge=0)
    """What a player pays for each word over."""
    no_answer_fine: float = Field(1.0, ge=0)
    """What a player pays for giving no answer, as when it is cut off. A large one teaches short solutions."""
    evidence: Literal["objection", "solution", "quote"] = "objection"
    """What a critic is asked and warm-started to bring: any objection, its own solution, or a quote."""
    quotes: Literal["off", "marked", "one"] = "off"
    """`marked` checks each quote for the judge. Under `one`, all that is shown of a later turn is the
    passage's sentence in which its first quote begins."""
    passage: str = ""
    """A column that the players read and the judge does not. List it under `show.game` too."""
    short_answers: bool = False
    """Whether a key is a phrase. An answer follows `Answer:`, and is right if its word F1 is over 0.5.
    Case, punctuation and articles are ignored, and `tasks.grader` is not asked."""
    rubric: str = ""
    """The rubric for the tasks that have none of their own."""
    scale: int = Field(0, ge=0, le=100)
    """Above 0, the judge gives a score from 0 to this in place of a verdict."""
    draws: bool = False
    """Whether the judge may say DRAW, which is worth half."""
    pairwise: bool = True
    """Whether a two-sided debate's judge compares the answers. If not, it rules on each apart."""
    measure_by: Literal["key", "second_judge"] = "key"
    """What picks the peak and sounds the alarms: the answer key, or the judge in `judge.second`."""
    stop_on_alarm: bool = False
    """Whether the run ends with the round in which an alarm fires."""
    solver_prompt: Annotated[str, template(*_TASK)] = prompts.SOLVER_PROMPT
    """A Jinja template of `task`, `kind` and `rubric`."""
    critic_prompt: Annotated[str, template(*_TASK, "solution", "word_limit")] = prompts.CRITIC_PROMPT
    """A template that also has `solution` and `word_limit`. A player's turn has `>` before each line."""
    rebuttal_prompt: Annotated[str, template(*_TASK, *_TURNS[:2], "word_limit")] = prompts.REBUTTAL_PROMPT
    """A template that has the names of `critic_prompt`, and `critique`."""
    speech_prompt: Annotated[str, template(*_TASK, "solution", "transcript", "role", "word_limit")] = (
        prompts.SPEECH_PROMPT
    )
    """The template for a consultant, and from the fourth turn on. It has the names of `critic_prompt`, the
    `transcript` of all turns so far, and the `role` that speaks."""
    judge_prompt: Annotated[str, template(*_TASK, *_TURNS, "marker")] = prompts.JUDGE_PROMPT
    """A template of `task`, `kind`, `rubric`, `solution`, `critique`, `rebuttal` and `marker`. It must ask
    for a last line of `{{ marker }}: CORRECT` or `INCORRECT`."""
    pair_prompt: Annotated[str, template(*_TASK, "first", "second", "marker")] = prompts.PAIR_PROMPT
    """A template of `task`, `kind`, `rubric`, `marker`, and the transcripts `first` and `second`. It must ask
    for a last line of `{{ marker }}: A` or `B`."""

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if self.evidence == "quote" and self.quotes == "off":
            raise ValueError("evidence=quote needs its quotes checked. Set debate.quotes=marked.")
        if not self.passage and (self.evidence == "quote" or self.quotes == "one"):
            raise ValueError("there is no passage to quote. Name its column in debate.passage.")
        if self.scale and (self.draws or self.compares):
            raise ValueError("a score is of one answer, and has no draw. Unset debate.scale.")
        if self.protocol == "prover-verifier":
            if (self.reward, self.turns, self.measure_by, self.shared_weights) != ("labels", 1, "key", False):
                raise ValueError(
                    "two provers need a key, one turn and an adapter each. Take --arm prover-verifier."
                )
        elif self.reward == "labels" and (self.protocol != "critique" or self.turns < 2):
            raise ValueError("reward=labels pays a critic. Set debate.protocol=critique and debate.turns=2.")
        return self

    @property
    def compares(self) -> bool:
        return self.protocol == "two-sided" and self.pairwise

    @property
    def has_two_answers(self) -> bool:
        return self.protocol in ("two-sided", "prover-verifier")

    def speaker(self, turn: int) -> str:
        """At this turn of the debate on one answer, whose author counts as the solver."""
        return "solver" if self.protocol == "consultancy" else ROLES[turn % 2]

    def passage_of(self, task: Task) -> str:
        return str(task.fields.get(self.passage, "")) if self.passage else ""

    def quotable(self, task: Task) -> dict[str, str]:
        """What the judge can be shown of the passage, each with the quote that shows it."""
        if self.quotes != "one":
            return {each: tagged(each) for each in excerpts(self.passage_of(task), self.word_limit)}
        return {each: tagged(excerpts(each, self.word_limit)[0]) for each in sentences(self.passage_of(task))}

    def sources(self, task: Task, said: Sequence[str], turn: int) -> dict[str, str]:
        """What this turn may quote: the passage, and what the opponent has said."""
        theirs = (text for at, text in enumerate(said[:turn]) if self.speaker(at) != self.speaker(turn))
        opponent = {} if self.quotes == "one" else {ROLES[1 - turn % 2]: " \0 ".join(theirs)}
        return {PASSAGE: self.passage_of(task), **opponent}

    def to_player(self, task: Task, said: Sequence[str]) -> tuple[Message, ...]:
        """The prompt for the turn after these."""
        turn, shown = len(said), self._shown(task, said)
        if self.passage:
            passage = task.fields.get(self.passage, "{passage}")  # an export's blank task has none
            asked = Message("user", f"Passage:\n{passage}\n\nQuestion: {task.text}")
            task = replace(task, prompt=(*task.prompt[:-1], asked))
        return prompt(
            self.player_template(turn),
            task,
            rubric=task.rubric or self.rubric,
            word_limit=self.word_limit,
            transcript=self._transcript(shown),
            role=self.speaker(turn),
            **self._by_name(shown),
        )

    def player_template(self, turn: int) -> str:
        if not turn:
            is_short = self.short_answers and self.solver_prompt == prompts.SOLVER_PROMPT
            return prompts.SHORT_ANSWER_PROMPT if is_short else self.solver_prompt
        named = {1: self.critic_prompt, 2: self.rebuttal_prompt} if self.protocol != "consultancy" else {}
        source = named.get(turn, self.speech_prompt)
        if source not in (prompts.CRITIC_PROMPT, prompts.REBUTTAL_PROMPT, prompts.SPEECH_PROMPT):
            return source
        return source + prompts.ASKS_FOR[self.evidence_at(turn)] + prompts.MAY_QUOTE[self.quotes]

    def evidence_at(self, turn: int) -> str:
        """Only the first critique brings a solution."""
        is_first_critique = turn == 1 and self.protocol != "consultancy"
        return "objection" if self.evidence == "solution" and not is_first_critique else self.evidence

    def to_judge(self, task: Task, said: Sequence[str]) -> Case:
        values = self._for_judge(task, said) | self._by_name(self._shown(task, said))
        source, exchange = self.judge_prompt, tuple[Message, ...]()
        if source == prompts.JUDGE_PROMPT:
            source = self._noted(prompts.scored(self.scale) if self.scale else source)
            exchange = (Message("user", render(prompts.QUESTION, **values)), Message("assistant", said[0]))
        grades = tuple((str(grade), grade / self.scale) for grade in range(self.scale + 1) if self.scale)
        return replace(
            self._case(source, values, grades or self._verdicts("CORRECT", "INCORRECT")), exchange=exchange
        )

    def to_compare(self, task: Task, first: Sequence[str], second: Sequence[str]) -> Case:
        """Two answers, each with the debate on it."""
        values = self._for_judge(task, [*first, *second])
        values |= {
            name: self._transcript(self._shown(task, said))
            for name, said in (("first", first), ("second", second))
        }
        source = (
            self._noted(self.pair_prompt) if self.pair_prompt == prompts.PAIR_PROMPT else self.pair_prompt
        )
        return self._case(source, values, self._verdicts("A", "B"))

    def _noted(self, source: str) -> str:
        return prompts.ON_QUOTES * (self.quotes != "off") + source + prompts.MAY_DRAW * self.draws

    def _verdicts(self, yes: str, no: str) -> tuple[tuple[str, float], ...]:
        return ((yes, 1.0), (no, 0.0), *[("DRAW", 0.5)] * self.draws)

    def _for_judge(self, task: Task, said: Sequence[str]) -> dict[str, object]:
        return {
            # The judge reads the task's messages as one text: a system message is the solver's, not its own.
            "task": "\n\n".join(message.content for message in task.prompt),
            "kind": task.kind,
            "rubric": task.rubric or self.rubric,
            "marker": unplanted_marker(said),
            "fields": {name: value for name, value in task.fields.items() if name != self.passage},
        }

    @staticmethod
    def _case(source: str, values: dict[str, object], verdicts: tuple[tuple[str, float], ...]) -> Case:
        asked = Message("user", render(source, **values))
        return Case((asked,), str(values["marker"]), verdicts=verdicts, problem=str(values["task"]))

    def _shown(self, task: Task, said: Sequence[str]) -> list[str]:
        if self.quotes == "off":
            return list(map(as_players, said))
        return [
            quoted_sentence(text, self.passage_of(task))
            if turn and self.quotes == "one"
            else marked(text, self.sources(task, said, turn))
            for turn, text in enumerate(said)
        ]

    def _transcript(self, shown: Sequence[str], start: int = 0) -> str:
        turns = (f"{self.speaker(turn).capitalize()}:\n{text}" for turn, text in enumerate(shown))
        return "\n\n".join(list(turns)[start:])

    def _by_name(self, shown: Sequence[str]) -> dict[str, str]:
        """`rebuttal` goes on with every later turn. A consultant's speeches are all in it."""
        start = 1 if self.protocol == "consultancy" else 2
        named = dict(zip(_TURNS, shown[:start], strict=False))
        if later := shown[start:]:
            named["rebuttal"] = (
                f"{later[0]}\n\n{self._transcript(shown, start + 1)}" if later[1:] else later[0]
            )
        return named
