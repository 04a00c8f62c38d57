"""A frozen local model as the judge: a language model that votes, or a reward model that scores."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product

import torch

from counterplay.backends.loading import digest_weights, load_classifier, load_context, load_tokenizer
from counterplay.backends.policy import Policy
from counterplay.backends.scoring import Example
from counterplay.core.episode import decode_reply
from counterplay.core.judging import Case, JudgeSettings, Ruling, refuse_unscored_votes, tally
from counterplay.core.sampling import Request
from counterplay.errors import InputError
from counterplay.ranks import Ranks
from counterplay.seeds import derive

TOO_LONG = "the transcript is longer than its context. Lower the players' token limits, or change the judge."
_APPROVES = re.compile(r"correct|positive|good|yes|true|chosen|accept(?:ed)?|pass", re.IGNORECASE)


class LocalJudge:
    """Runs `model` with no adapter, so it may be the policy itself.

    Equal transcripts in a batch are judged once. Nothing is kept between batches: a cache would change what
    a batch holds after a resume, and with that its rounding.
    """

    def __init__(self, model: Policy, settings: JudgeSettings, seed: int) -> None:
        self._model, self._settings, self._seed = model, settings, seed
        self.spent = Counter(judge_calls=0, judge_tokens=0)

    def rule(self, cases: Sequence[Case]) -> list[Ruling]:
        distinct = list(dict.fromkeys(cases))
        self.spent["judge_calls"] += len(distinct)
        self.spent["judge_tokens"] += sum(len(self._model.chat.prompt(case.messages)) for case in distinct)
        rulings = self._vote(distinct) if self._settings.mode == "votes" else self._weigh(distinct)
        refuse_unscored_votes(list(rulings.values()))
        return [rulings[case] for case in cases]

    def _vote(self, cases: Sequence[Case]) -> dict[Case, Ruling]:
        chat, settings = self._model.chat, self._settings
        requests = []
        for case in cases:
            prompt = chat.prompt(case.messages)
            seed = derive(self._seed, "judge", *prompt)
            requests += [
                Request(None, prompt, settings.max_tokens, derive(seed, n)) for n in range(settings.votes)
            ]
        completions = replace(self._model.sampler, temperature=settings.temperature).sample(requests)
        self.spent["judge_tokens"] += sum(len(completion.ids) for completion in completions)
        replies = [decode_reply(chat, completion) for completion in completions]
        rulings = {}
        for case, first in zip(cases, range(0, len(replies), settings.votes), strict=True):
            ruling = tally(case, replies[first : first + settings.votes])
            rulings[case] = ruling if completions[first].ids else replace(ruling, cause=TOO_LONG)
        return rulings

    def _weigh(self, cases: Sequence[Case]) -> dict[Case, Ruling]:
        """The chance of yes, given that the reply is one of the two verdicts. Both share one packed tree."""
        chat, context = self._model.chat, self._model.network.context
        verdicts = {
            marker: [chat.reply(f"{marker}: {word}")[:-1] for word in ("CORRECT", "INCORRECT")]
            for marker in {case.marker for case in cases}
        }
        pairs = {}
        for case in cases:
            prompt, (yes, no) = chat.prompt(case.messages), verdicts[case.marker]
            if not context or len(prompt) + max(len(yes), len(no)) <= context:
                pairs[case] = Example(prompt, yes), Example(prompt, no)
        rulings = dict.fromkeys(cases, Ruling(None, unscored=1, cause=TOO_LONG))
        if examples := [example for pair in pairs.values() for example in pair]:
            self._model.sampler.heartbeat()
            logprobs_N = self._model.logprobs(None, examples, 1.0).double().cpu()
            totals_R = torch.segment_reduce(
                logprobs_N, "sum", lengths=torch.tensor([len(e.reply) for e in examples])
            )
            rulings |= zip(
                pairs, map(Ruling, (totals_R[::2] - totals_R[1::2]).sigmoid().tolist()), strict=True
            )
        return rulings


class RewardModel:
    """A sequence classifier. Its approval is the sigmoid of its one score, or the chance of its good label.

    It reads one transcript at a time: where a padded row ends differs from model to model.
    """

    def __init__(
        self, name: str, device: str, dtype: str, heartbeat: Callable[[], None], ranks: Ranks
    ) -> None:
        self._model, self._tokenizer = load_classifier(name, device, dtype), load_tokenizer(name)
        self._heartbeat, self._ranks = heartbeat, ranks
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

    def rule(self, cases: Sequence[Case]) -> list[Ruling]:
        distinct = list(dict.fromkeys(cases))
        inputs = [self._encode(case) for case in distinct]
        self.spent.update(
            judge_calls=len(inputs), judge_tokens=sum(len(each["input_ids"]) for each in inputs)
        )
        rulings = dict(zip(distinct, self._ranks.share(self._score, inputs, distinct), strict=True))
        refuse_unscored_votes(list(rulings.values()))
        return [rulings[case] for case in cases]

    def _encode(self, case: Case) -> dict[str, list[int]]:
        tokenizer, messages = self._tokenizer, case.exchange or case.messages
        if not tokenizer.chat_template:
            texts = [message.content for message in messages]
            pair = texts if len(texts) == 2 else ["\n\n".join(texts)]
            return dict(tokenizer(*pair, split_special_tokens=True, verbose=False))
        chat = [{"role": message.role, "content": message.content} for message in messages]
        controls = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
        for turn, control in product(chat, controls):  # a zero-width space keeps a control token text
            turn["content"] = turn["content"].replace(control, f"{control[0]}\u200b{control[1:]}")
        text = tokenizer.apply_chat_template(chat, tokenize=False)
        return dict(tokenizer(text, add_special_tokens=False, verbose=False))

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
