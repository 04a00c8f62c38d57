"""A frozen local model as the judge."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import torch

from counterplay.games.episode import decode_reply
from counterplay.games.judging import Case, JudgeSettings, Ruling, refuse_unscored_votes, tally
from counterplay.games.sampling import Request
from counterplay.models.policy import Policy
from counterplay.models.scoring import Example
from counterplay.seeds import derive

TOO_LONG = "the transcript is longer than its context. Lower the players' token limits, or change the judge."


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
