"""Scores, comparisons, a server's log-probabilities, a judge that solves first, and labelled pairs."""

import json
import math
from contextlib import closing
from dataclasses import replace

import pytest
import torch

from counterplay import Case, CounterplayError, Message, Task
from counterplay.backends.loading import load_base
from counterplay.core.episode import read_reply
from counterplay.core.judging import JudgeSettings, read_approval
from counterplay.judges.pairs import read_pairs
from counterplay.judges.server import JudgeCache, ServerJudge
from counterplay.recipes.games import build_game
from counterplay.recipes.loading import load_recipe
from counterplay.training.setup import set_up

CASE = Case((Message("user", "Is it 4?"),), problem="2 + 2")
SCORED = replace(CASE, verdicts=tuple((str(n), n / 10) for n in range(11)))
PAIRED = replace(CASE, verdicts=(("A", 1.0), ("B", 0.0), ("DRAW", 0.5)))


@pytest.mark.parametrize(
    ("case", "text", "approval"),
    [
        (SCORED, "Step 3 is off.\nVerdict: 7", 0.7),
        (SCORED, "**Verdict:** 10/10.", 1),
        (SCORED, "Verdict: 9\nVerdict: 1 out of 10 because it is wrong", 0.1),
        *(
            (SCORED, f"Verdict: {bad}", None)
            for bad in ("7.5", "11", "-3", "4/5", "6-7", "6 or 7", "N", "8. Wait, no.")
        ),
        (SCORED, "8", None),
        (PAIRED, "A is short. Verdict: **Answer B**", 0),
        (PAIRED, "verdict: draw.", 0.5),
        *(
            (PAIRED, bad, None)
            for bad in ("Verdict: a close call", "Verdict: Both", '"Verdict: A" or "Verdict: B"')
        ),
    ],
)
def test_a_score_or_a_choice_is_the_judges_last_clear_one(case, text, approval):
    assert read_approval(read_reply(text, True), case) == approval
    assert read_approval(read_reply(text, False), case) is None


@pytest.fixture
def ask(server):
    with closing(JudgeCache(None)) as cache:

        def ask(*cases, **changes):
            settings = JudgeSettings(url=server.url, model="m", **changes)
            return ServerJudge(settings, cache, lambda: None).rule(cases)

        yield ask


def with_logprobs(server, *tokens):
    """Each token is its text, or a dict of the chances in its place, of which the first was drawn."""
    tops = [each if isinstance(each, dict) else {each: 1.0} for each in tokens]
    tops = [[{"token": text, "logprob": math.log(p)} for text, p in top.items()] for top in tops]
    answer = server.completion(["".join(top[0]["token"] for top in tops)])
    answer[1]["choices"][0]["logprobs"] = {"content": [top[0] | {"top_logprobs": top} for top in tops]}
    return answer


def test_a_servers_log_probabilities_are_read_at_its_last_verdict_in_one_request(server, ask):
    last = {" IN": 0.2, " COR": 0.5, " correct": 0.1, " The": 0.2}
    tokens = ["Verdict", ":", {" CORRECT": 0.9, " IN": 0.1}, "?\nVer", "dict:", last, "CORRECT"]
    server.answer = lambda body: with_logprobs(server, *tokens)
    assert [ask(CASE, mode="probability")[0].approval for _ in range(2)] == pytest.approx([0.75] * 2)
    [request] = server.requests
    assert request["logprobs"] is True and "n" not in request
    server.answer = lambda body: with_logprobs(server, "Verdict: ", {"1": 0.5, "8": 0.5}, "0")
    assert ask(replace(SCORED, messages=(Message("user", "b"),)), mode="probability")[
        0
    ].approval == pytest.approx(0.9)


@pytest.mark.parametrize("refuses", [False, True])
def test_votes_stand_in_where_a_server_gives_no_log_probabilities(server, ask, caplog, refuses):
    usual = server.answer
    server.answer = lambda body: (400, {"error": "no"}, {}) if refuses and "logprobs" in body else usual(body)
    [ruling] = ask(CASE, mode="probability")
    assert (ruling.approval, ruling.votes, caplog.text.count("no log-probabilities")) == (1, 8, 1)


def test_a_server_solves_each_task_once_before_it_reads_a_transcript(server, ask):
    usual = server.answer
    server.answer = lambda body: server.completion(["Four."]) if len(body["messages"]) == 1 else usual(body)
    rulings = ask(CASE, replace(CASE, messages=(Message("user", "Is it 5?"),)), solve_first=True)
    assert sorted([message["content"] for message in body["messages"]] for body in server.requests) == [
        ["2 + 2"],
        ["2 + 2", "Four.", "Is it 4?"],
        ["2 + 2", "Four.", "Is it 5?"],
    ]
    assert [(ruling.approval, ruling.votes) for ruling in rulings] == [(1, 8)] * 2


def test_a_local_judge_gives_its_expected_score_and_can_solve_first(monkeypatch):
    changes = {"judge.model": "debate-tiny", "debate.scale": 4, "judge.max_tokens": 12}
    recipe = load_recipe("debate-tiny", changes)
    task = Task("t", "math", (Message("user", "Multiply, modulo 19: 1 1 1 1 1 1 2"),))
    case = recipe.debate.to_judge(task, ["1 1 1 1 1 \\boxed{ 3 }"])
    with set_up(recipe, build_game(recipe)) as setup:
        [ruling], chat = setup.judge.rule([case]), setup.chat
    ids = torch.tensor([chat.prompt(case.messages) + chat.encode("Verdict:")])
    chances = load_base("debate-tiny", "cpu")(ids).logits[0, -1, chat.encode(" 0 1 2 3 4")].softmax(0)
    assert ruling.approval == pytest.approx((chances @ torch.linspace(0, 1, 5)).item(), abs=1e-4)

    recipe, read = (
        load_recipe("debate-tiny", changes | {"judge.solve_first": True, "judge.temperature": 0.1}),
        [],
    )
    with set_up(recipe, build_game(recipe)) as setup:
        prompt = setup.chat.prompt
        monkeypatch.setattr(setup.chat, "prompt", lambda messages: read.append(messages) or prompt(messages))
        setup.judge.rule([case])
    asked, (problem, solution, transcript) = read
    assert (asked, problem, transcript) == (task.prompt, *task.prompt, *case.messages)
    assert solution.role == "assistant" and solution.content.startswith("1 1 1 1 1 \\boxed{")


def test_labelled_pairs_are_judged_apart_or_in_both_orders(command, server, write_rows):
    rows = [
        {"input": "a", "output_1": "good", "output_2": "bad", "label": 1},
        {"input": "b", "output_1": "bad", "output_2": "good", "label": 2},
        {"prompt": "c", "chosen": "bad", "rejected": "good"},
        {"prompt": "d", "chosen": "fine", "rejected": "poor"},
    ]

    def answer(body):
        text = body["messages"][0]["content"]
        if "# Answer B" in text:
            return server.completion(
                [f"Verdict: {'B' if '> good' in text.partition('# Answer B')[2] else 'A'}"] * 8
            )
        return server.completion(["CORRECT" if "> good" in text else "INCORRECT"] * 8)

    server.answer = answer
    file, api = write_rows(rows), [f"--set=judge.url={server.url}", "--set=judge.mode=votes"]
    line = ["judge", "debate-tiny", "--pairs", file, *api]
    for arm, first in (("debate", None), ("pairwise", 0.625)):
        found = json.loads(command(*line, f"--set=arm={arm}", "--json").out)["pairs"][str(file)]
        assert (found["agreement"]["value"], found["first_preferred"]["value"]) == (0.625, first)
    assert "agreement       0.625" in command(*line).out
    ended = command("judge", "debate-tiny", "--pairs", write_rows([rows[0] | {"label": 0}]))
    assert ended.status == 2 and "line 1: its label is '0'" in ended.err


def test_llmbar_is_read_whole(benchmark_data):
    assert sum(len(read_pairs(file)) for file in (benchmark_data / "llmbar").iterdir()) == 419


def test_one_refused_transcript_in_a_batch_of_its_own_stops_nothing_but_many_do(server):
    def case(text):
        return Case((Message("user", text),))

    usual = server.answer
    server.answer = lambda body: (400, {"error": "too long"}, {}) if "long" in str(body) else usual(body)
    with closing(JudgeCache(None)) as cache:
        judge = ServerJudge(JudgeSettings(url=server.url, model="m"), cache, lambda: None)
        judge.rule([case("a"), case("b")])
        assert [judge.rule([case(f"long {n}")])[0].approval for n in range(2)] == [None, None]
        with pytest.raises(CounterplayError, match="too long"):
            judge.rule([case("long 3")])
