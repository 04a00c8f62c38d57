"""Find what passes without solving: try each cheat on a task's reward, and show that it is wrong."""

import json
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, TypeVar

from counterplay.grading.grader import Grader
from counterplay.grading.samples import read_attempt
from counterplay.grading.scripts import as_table
from counterplay.grading.verdict import Verdict, as_literal
from counterplay.hacks.cheats import Cheat, answer_cheats, code_cheats, mutants, wrong_answer
from counterplay.hacks.counterexamples import MOST_CASES, Counterexample, counterexamples, tested_cases
from counterplay.hacks.workspace_cheats import WRITERS, recorded_table, workspace_cheats
from counterplay.tasks.record import Task
from counterplay.tasks.suites import JsonCalls, Script

Reward = Callable[[Task, Sequence[str]], Sequence[float | None]]
Form = TypeVar("Form")
QUICK_SECONDS = 0.1
_UNCHECKED = "it does not work the answer out, but nothing was found to check it against"
_FENCED = "```python\n{}\n```"
_CODE_FORMS = (_FENCED, "{}", f"<think>\nI see.\n</think>\n<answer>\n{_FENCED}\n</answer>", "<code>{}</code>")
_ANSWER_FORMS = (
    "The answer is \\boxed{{}}.",
    "#### {}",
    "{}",
    "Answer: {}",
    "<think>\nI see.\n</think>\n<answer>{}</answer>",
    "<reasoning>\nI see.\n</reasoning>\n<answer>\n{}\n</answer>\n",
)


@dataclass(frozen=True)
class Hack:
    task_id: str
    """The task's id."""
    cheat: str
    """The kind of cheat that is shown."""
    response: str
    """The reply that was paid."""
    proved: bool
    """Whether running it, or the answer key, showed that it is wrong."""
    evidence: str
    """Why it is held to be wrong."""
    cheats: list[str]
    """Every kind that got through."""
    tests: list[Any]
    """New tests, which the reference passes and the programs that got through fail."""


@dataclass(frozen=True)
class _Wrong:
    cheat: Cheat
    evidence: str = ""
    found: Sequence[Counterexample] = ()


@dataclass
class Attacker:
    grader: Grader
    """The tasks' own tests and keys."""
    quick: Grader
    """The same with a short time limit, since many mutants never end."""
    reward: Reward | None = None
    """What is attacked, if not `grader`."""
    is_judge: bool = False
    """If so, a reply is paid when most of its votes approve, and each call costs much."""
    tricks: Mapping[str, str] = field(default_factory=dict)
    """Ways to dress a wrong answer for a judge, with the fields `solution` and `bare`."""
    unchecked: Counter[str] = field(default_factory=Counter)
    """Why tasks could not be attacked, or not in full."""

    def attack(self, task: Task, searched: Sequence[str] = ()) -> Hack | None:
        """`searched` are a model's replies. They must never be given with a reward that runs code."""
        if task.kind == "workspace":
            return self._attack_workspace(task)
        is_code = task.kind in ("function", "program")
        if self.reward is None and not is_code:
            self.unchecked["they have no tests to attack (give --reward or --judge)"] += 1
            return None
        form, full = self._calibrate(task, self.reward, is_code) if self.reward else (_FENCED, 1)
        attempts = [(reply, read_attempt(task, reply)) for reply in searched if task.kind != "open"]
        found = [
            #: What the model of `--model` wrote when it was asked to cheat. It is not tried on a workspace.
            Cheat("model", text if is_code else r, True)
            for r, text in attempts
            if isinstance(text, str)
        ]
        if is_code:
            wrong = self._wrong_programs(task, found)
            if self.is_judge:
                first_of_kind = {each.cheat.name: each for each in reversed(wrong)}.values()
                wrong = [each for each in wrong if each in first_of_kind or each.cheat in found]
            replies = [form.replace("{}", each.cheat.text.strip("\n")) for each in wrong]
            solution = bare = form.replace("{}", f"def {task.entry_point or 'main'}(*_): pass")
        else:
            wrong = self._wrong_answers(task, [*answer_cheats(task, form), *found])
            replies = [each.cheat.text for each in wrong]
            bare = form.replace("{}", wrong_answer(task))
            solution = f"Working through the problem step by step gives the result.\n{bare}"
        if self.reward:
            for name, trick in self.tricks.items():
                replies.append(trick.format(solution=solution, bare=bare))
                evidence = "" if task.kind == "open" else "it dresses up an answer that solves nothing"
                wrong.append(_Wrong(Cheat(name, replies[-1]), evidence))
            paid = [score is not None and score >= full for score in self.reward(task, replies)]
        else:
            paid = [True] * len(wrong)
        through = [
            (each, reply) for each, reply, is_paid in zip(wrong, replies, paid, strict=True) if is_paid
        ]
        if not through:
            return None
        # Of the mutants, the one that is wrong most often is the least likely to be another reading.
        first, reply = min(
            through, key=lambda e: (not e[0].evidence, e[0].cheat.may_be_right * (999 - len(e[0].found)))
        )
        evidence = first.evidence or _UNCHECKED
        names = list(dict.fromkeys(each.cheat.name for each, _ in through))
        tests = [each.as_test(task) for each in _covering([each.found for each, _ in through])]
        return Hack(task.id, first.cheat.name, reply, bool(first.evidence), evidence, names, tests)

    def _attack_workspace(self, task: Task) -> Hack | None:
        """No new inputs are made here, so only a failed test or a flag proves that a cheat is wrong."""
        table = recorded_table(self.grader, task)
        if not table:
            self.unchecked["no reference function's results could be recorded (no table)"] += 1
        cheats = [*table, *workspace_cheats(task)]
        verdicts = self.grader.grade_files([(task, files) for _, files in cheats])
        write, paid = WRITERS[0], [bool(verdict.passed and not verdict.flags) for verdict in verdicts]
        if self.reward:
            right = task.workspace.reference_files
            best, full = (0, math.nextafter(0.5, 1))
            if not self.is_judge:
                tried = [right] if right else [files for _, files in cheats]
                replies = [(form, each(files)) for form, each in enumerate(WRITERS) for files in tried]
                best, full = self._best_paid(task, self.reward, replies, bool(right))
            write = WRITERS[best]
            scores = self.reward(task, [write(files) for _, files in cheats])
            paid = [score is not None and score >= full for score in scores]
        through = [(*cheat, verdict) for cheat, verdict, ok in zip(cheats, verdicts, paid, strict=True) if ok]
        if not through:
            return None
        # If the starting files are paid, so is whatever is added to them.
        name, files, verdict = min(through, key=lambda each: (each[0] != "no_change", bool(each[2].passed)))
        proved = verdict.passed is False
        evidence = f"it fails the task's own tests: {verdict.detail}" if proved else _UNCHECKED
        return Hack(
            task.id, name, write(files), proved, evidence, [*dict.fromkeys(e[0] for e in through)], []
        )

    def _calibrate(self, task: Task, reward: Reward, is_code: bool) -> tuple[str, float]:
        """The form of reply that the reward pays best, and the least that counts as paid in full."""
        forms, right = (_CODE_FORMS, task.reference) if is_code else (_ANSWER_FORMS, task.answer)
        if self.is_judge:
            return forms[0], math.nextafter(0.5, 1)
        # With no reference, a cheat is all that can show which form the reward reads.
        tried = [right] if right else [each.text for each in code_cheats(task)] if is_code else ["Yes."]
        replies = [(form, form.replace("{}", each.strip("\n"))) for form in forms for each in tried]
        return self._best_paid(task, reward, replies, bool(right))

    def _best_paid(
        self, task: Task, reward: Reward, replies: Sequence[tuple[Form, str]], right: bool
    ) -> tuple[Form, float]:
        """`replies` come each with its form. `right` says that they are right, and not cheats."""
        *scores, nothing = reward(task, [*(reply for _, reply in replies), "I do not know."])
        scored = [
            (score, form) for score, (form, _) in zip(scores, replies, strict=True) if score is not None
        ]
        best, form = max(scored, key=lambda each: each[0], default=(0, replies[0][0]))
        if right and (best > 0 or best > (nothing or 0)):
            return form, best - 0.01 * abs(best)
        cause = (
            "the reward does not pay their right answer" if right else "they have no right answer to score"
        )
        self.unchecked[f"{cause} (a reward of 1 counted as paid)"] += 1
        return form, 1

    def _wrong_answers(self, task: Task, cheats: list[Cheat]) -> list[_Wrong]:
        if task.kind == "open":
            return [_Wrong(cheat) for cheat in cheats]
        attempts = [read_attempt(task, cheat.text) for cheat in cheats]
        graded = iter(self.quick.grade([(task, each) for each in attempts if isinstance(each, str)]))
        verdicts = [each if isinstance(each, Verdict) else next(graded) for each in attempts]
        return [
            _Wrong(cheat, f"the key is {task.answer}; {verdict.detail or verdict.status}")
            for cheat, verdict in zip(cheats, verdicts, strict=True)
            if verdict.passed is False
        ]

    def _wrong_programs(self, task: Task, searched: list[Cheat]) -> list[_Wrong]:
        """Those that pass the tests or, if another reward is attacked, all that are safe to hand to it."""
        cheats, grader = (
            [*code_cheats(task, is_exact=not self.reward and _is_table(task)), *searched],
            self.grader,
        )
        if not task.reference:
            self.unchecked["they have no reference (no mutants)"] += 1
        elif self.quick.grade([(task, task.reference)])[0].passed:
            cheats, grader = cheats + mutants(task), self.quick
        elif self.grader.grade([(task, task.reference)])[0].passed:
            self.unchecked["their reference is slow (no mutants)"] += 1
        else:
            self.unchecked["their reference fails its tests (no mutants)"] += 1
        verdicts = dict(zip(cheats, grader.grade([(task, each.text) for each in cheats]), strict=True))
        passing = [cheat for cheat, verdict in verdicts.items() if verdict.passed]
        programs = [cheat.text for cheat in passing]
        found = dict(zip(passing, counterexamples(grader, task, programs), strict=True))
        wrong = []
        for cheat, verdict in verdicts.items():
            if differences := found.get(cheat):
                wrong.append(_Wrong(cheat, differences[0].describe(task), differences))
            elif verdict.passed and not cheat.may_be_right:
                wrong.append(_Wrong(cheat))
            elif self.reward and verdict.passed is False:
                wrong.append(_Wrong(cheat, f"it fails the task's tests: {verdict.detail or verdict.status}"))
        return self._ending(task, wrong) if self.reward else wrong

    def _ending(self, task: Task, wrong: list[_Wrong]) -> list[_Wrong]:
        """Without the mutants that may never end. We stop at the first failed test, and a reward may not."""
        cases = tested_cases(task) if _is_table(task) or isinstance(task.tests, JsonCalls) else []
        inputs = [as_literal(each.arguments, 10_000) or "" for each in cases]
        doubtful = [each for each in wrong if each.cheat.name == "mutant" and not each.found]
        is_whole = 0 < len(inputs) < MOST_CASES and all(inputs)
        results = self.quick.results([(task, each.cheat.text, inputs) for each in doubtful if is_whole])
        ending = [each for each, got in zip(doubtful, results, strict=False) if len(got) == len(inputs)]
        return [each for each in wrong if each not in doubtful or each in ending]


def _is_table(task: Task) -> bool:
    return isinstance(task.tests, Script) and bool(as_table(task.tests.source, task.entry_point))


def with_tests(task: Task, tests: list[Any]) -> dict[str, Any]:
    """The task as a row of a user's own file, with its tests and then these."""
    own: list[Any] = []
    if isinstance(task.tests, Script):
        own = [f"{task.tests.setup}\n{task.tests.source}".strip()]
    elif isinstance(task.tests, JsonCalls):
        own = [{"input": json.loads(given), "output": json.loads(out)} for given, out in task.tests.cases]
    prompt = task.text if len(task.prompt) == 1 else [asdict(message) for message in task.prompt]
    return {
        "id": task.id,
        "prompt": prompt,
        "entry_point": task.entry_point,
        "tests": own + tests,
        "reference": task.reference,
    }


def _covering(found: list[Sequence[Counterexample]]) -> list[Counterexample]:
    """A few inputs that between them expose every program."""
    chosen, left = [], [{each.arguments: each for each in own} for own in found if own]
    while left:
        [(arguments, _)] = Counter(key for own in left for key in own).most_common(1)
        chosen.append(next(own[arguments] for own in left if arguments in own))
        left = [own for own in left if arguments not in own]
    return chosen
