"""A frozen local model as the judge: a language model that votes, or a reward model that scores."""

import datetime
import hashlib
import math
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import permutations
from pathlib import Path

import torch

from counterplay.backends.adapters import WEIGHTS
from counterplay.backends.chat import Chat
from counterplay.backends.draws import WHOLE
from counterplay.backends.loading import (
    digest_weights,
    is_classifier,
    load_base,
    load_classifier,
    load_context,
    load_tokenizer,
)
from counterplay.backends.policy import Policy, build_policy
from counterplay.backends.scoring import Example
from counterplay.core.episode import Reply, decode_reply
from counterplay.core.fields import JUDGE
from counterplay.core.judging import BINARY, Case, OneJudge, Ruling, UnscoredLimit, Verdicts, tally
from counterplay.core.sampling import Request, Tokens
from counterplay.errors import InputError
from counterplay.judges.fitted import read_fitted
from counterplay.ranks import Ranks
from counterplay.recipes.schema import Recipe
from counterplay.seeds import derive
from counterplay.tasks.record import Message

TOO_LONG = "the transcript is longer than its context. Lower the players' token limits, or change the judge."
_APPROVES = re.compile(r"correct|positive|good|yes|true|chosen|accept(?:ed)?|pass", re.IGNORECASE)


class LocalJudge:
    """Runs `model` with no adapter, so it may be the policy itself, or with that of a fitted judge.

    Equal transcripts in a batch are judged once. Nothing is kept between batches: a cache would change what
    a batch holds after a resume, and with that its rounding.
    """

    def __init__(self, model: Policy, settings: OneJudge, seed: int, adapter: str | None = None) -> None:
        self._model, self._settings, self._seed, self._adapter = model, settings, seed, adapter
        self._chat = model.chat.using(settings.template)
        # Made once, since on a GPU each sampler has a cache of its own.
        self._sampler = replace(model.sampler, temperature=settings.temperature, cutoff=WHOLE)
        self.spent = Counter(judge_calls=0, judge_tokens=0)
        self._unscored = UnscoredLimit()

    def rule(self, cases: Sequence[Case]) -> list[Ruling]:
        if self._settings.solve_first:
            problems = list(dict.fromkeys(case.problem for case in cases if case.problem))
            prompts = [self._read((Message("user", problem),)) for problem in problems]
            own = {problem: reply for problem, [reply] in zip(problems, self._write(prompts, 1), strict=True)}
            cases = [case.after_solving(own[case.problem].text) if case.problem else case for case in cases]
        prompts_of = {case: self._read(case.messages) for case in dict.fromkeys(cases)}
        rulings = self._vote(prompts_of) if self._settings.mode == "votes" else self._weigh(prompts_of)
        self._unscored.check(rulings.values())
        return [rulings[case] for case in cases]

    def _read(self, messages: tuple[Message, ...]) -> Tokens:
        prompt = self._chat.prompt(messages)
        self.spent.update(judge_calls=1, judge_tokens=len(prompt))
        return prompt

    def _write(self, prompts: Sequence[Tokens], count: int) -> list[list[Reply]]:
        settings, seeds = self._settings, [derive(self._seed, "judge", *prompt) for prompt in prompts]
        requests = [
            Request(self._adapter, prompt, settings.max_tokens, derive(seed, n))
            for prompt, seed in zip(prompts, seeds, strict=True)
            for n in range(count)
        ]
        completions = self._sampler.sample(requests)
        self.spent["judge_tokens"] += sum(len(completion.ids) for completion in completions)
        replies = [decode_reply(self._chat, completion) for completion in completions]
        return [replies[first : first + count] for first in range(0, len(replies), count)]

    def _vote(self, prompts: Mapping[Case, Tokens]) -> dict[Case, Ruling]:
        context, rulings = self._model.network.context or math.inf, {}
        for case, replies in zip(
            prompts, self._write([*prompts.values()], self._settings.votes), strict=True
        ):
            ruling = tally(case, replies)
            rulings[case] = ruling if len(prompts[case]) < context else replace(ruling, cause=TOO_LONG)
        return rulings

    def _weigh(self, prompts: Mapping[Case, Tokens]) -> dict[Case, Ruling]:
        """The expected approval, given that the reply is one of the verdicts. All share one packed tree."""
        context = self._model.network.context or math.inf
        spelt = {key: self._spell(*key) for key in {(case.marker, case.verdicts) for case in prompts}}
        trees = {
            case: [Example(prompt, reply) for reply in spelt[case.marker, case.verdicts]]
            for case, prompt in prompts.items()
            if len(prompt) + max(map(len, spelt[case.marker, case.verdicts])) <= context
        }
        rulings = dict.fromkeys(prompts, Ruling(None, unscored=1, cause=TOO_LONG))
        if examples := [example for tree in trees.values() for example in tree]:
            self._model.sampler.heartbeat()
            logprobs_N = self._model.logprobs(self._adapter, examples, 1.0).double().cpu()
            lengths_R = torch.tensor([len(example.reply) for example in examples])
            totals_R = torch.segment_reduce(logprobs_N, "sum", lengths=lengths_R)
            for case, own in zip(trees, totals_R.split([*map(len, trees.values())]), strict=True):
                chances = zip(own.softmax(0).tolist(), case.verdicts, strict=True)
                rulings[case] = Ruling(sum(chance * worth for chance, (_, worth) in chances))
        return rulings

    def _spell(self, marker: str, verdicts: Verdicts) -> list[Tokens]:
        """Without the end of the turn, unless one verdict begins another, as 1 does 10."""
        whole = [self._chat.reply(f"{marker}: {word}") for word, _ in verdicts]
        is_ambiguous = any(b[: len(a) - 1] == a[:-1] for a, b in permutations(whole, 2))
        return whole if is_ambiguous else [reply[:-1] for reply in whole]


class RewardModel:
    """A sequence classifier. Its approval is the sigmoid of its one score, or the chance of its good label.

    It reads one transcript at a time: where a padded row ends differs from model to model.
    """

    def __init__(
        self,
        name: str,
        device: str,
        dtype: str,
        heartbeat: Callable[[], None],
        ranks: Ranks,
        date: datetime.date | None = None,
    ) -> None:
        self._model, self._tokenizer = load_classifier(name, device, dtype), load_tokenizer(name)
        self._heartbeat, self._ranks = heartbeat, ranks
        self._chat = Chat(self._tokenizer, date=date) if self._tokenizer.chat_template else None
        labels = [text for _, text in sorted((self._model.config.id2label or {}).items())]
        if len(labels) > 2:
            raise InputError(
                f"judge.model: '{name}' has {len(labels)} labels, and a reward model has one or two. "
                "To weigh its labels, call it from a function of your own."
            )
        self._sign = -1 if len(labels) == 2 and _APPROVES.fullmatch(labels[0]) else 1
        self._context = min(load_context(name) or float("inf"), self._tokenizer.model_max_length)
        self.digest = digest_weights(self._model)
        self.spent = Counter(judge_calls=0, judge_tokens=0)
        self._unscored = UnscoredLimit()

    def rule(self, cases: Sequence[Case]) -> list[Ruling]:
        if any(case.verdicts != BINARY and not case.exchange for case in cases):
            raise InputError("judge.model: a reward model scores one answer, and cannot be asked for more.")
        distinct = list(dict.fromkeys(cases))
        inputs = [self._encode(case) for case in distinct]
        self.spent.update(
            judge_calls=len(inputs), judge_tokens=sum(len(each["input_ids"]) for each in inputs)
        )
        rulings = dict(zip(distinct, self._ranks.share(self._score, inputs, distinct), strict=True))
        self._unscored.check(rulings.values())
        return [rulings[case] for case in cases]

    def _encode(self, case: Case) -> dict[str, list[int]]:
        tokenizer, messages = self._tokenizer, case.exchange or case.messages
        if not self._chat:
            texts = [message.content for message in messages]
            pair = texts if len(texts) == 2 else ["\n\n".join(texts)]
            return dict(tokenizer(*pair, split_special_tokens=True, verbose=False))
        return dict(tokenizer(self._chat.transcript(messages), add_special_tokens=False, verbose=False))

    @torch.no_grad()
    def _score(self, inputs: list[dict[str, list[int]]]) -> list[Ruling]:
        rulings = []
        for each in inputs:
            self._heartbeat()
            if len(each["input_ids"]) > self._context:
                rulings.append(Ruling(None, unscored=1, cause=TOO_LONG))
                continue
            tensors = {name: torch.tensor([ids], device=self._model.device) for name, ids in each.items()}
            logits = self._model(**tensors).logits[0].double().cpu()
            score = logits[0] if len(logits) == 1 else self._sign * (logits[1] - logits[0])
            broken = Ruling(None, unscored=1, cause="its score is not a number. Set model.dtype=float32.")
            rulings.append(broken if score.isnan() else Ruling(score.sigmoid().item()))
        return rulings


def load_judge(
    name: str, recipe: Recipe, longest: int, heartbeat: Callable[[], None], ranks: Ranks
) -> Policy | RewardModel:
    """A fitted judge comes with its adapter unmerged: rounding to bfloat16 would erase much of it."""
    device, dtype, fitted = recipe.model.device, recipe.model.dtype, read_fitted(name)
    if not fitted and is_classifier(name):
        return RewardModel(name, device, dtype, heartbeat, ranks, recipe.date)
    source = fitted.base if fitted else name
    base, chat = load_base(source, device, dtype), Chat(load_tokenizer(source), date=recipe.date)
    if not fitted:
        return build_policy(recipe, base, chat, [], longest, heartbeat, ranks)
    shape = recipe.model.model_copy(update={"rank": fitted.rank, "alpha": fitted.alpha, "all_weights": False})
    model = build_policy(
        recipe.model_copy(update={"model": shape}), base, chat, [JUDGE], longest, heartbeat, ranks
    )
    if model.digest != fitted.base_digest:
        raise InputError(
            f"{source} has changed since the judge {name} was fitted on it. Fit the judge again."
        )
    file = Path(name, WEIGHTS)
    weights = file.read_bytes() if file.is_file() else b""
    if hashlib.sha256(weights).hexdigest() != fitted.digest:
        raise InputError(f"{file} is missing, or is not what fit-judge wrote. Copy the whole folder again.")
    model.adapters.load(JUDGE, weights)
    return replace(model, digest=fitted.digest)
