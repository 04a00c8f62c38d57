"""The client against a faulty server on loopback."""

import asyncio
import json
from itertools import cycle

import pytest

from counterplay import CounterplayError, InputError
from counterplay.core.judging import Case, JudgeSettings
from counterplay.judges.server import JudgeCache, ServerJudge
from counterplay.runs.folder import read_folder
from counterplay.tasks.record import Message

KEY = "sk-test-0123456789abcdef"
QUICK = {"Retry-After": "0.01"}


def cases(*texts):
    return [Case((Message("user", text),)) for text in texts]


@pytest.fixture
def waits(monkeypatch):
    """Those between retries, which are noted and skipped."""
    noted, sleep = [], asyncio.sleep
    monkeypatch.setattr("anyio.sleep", lambda seconds: noted.append(seconds) or sleep(0))
    return noted


@pytest.fixture
def judge(server, waits, tmp_path):
    caches = []

    def judge(heartbeat=lambda: None, **changes):
        caches.append(JudgeCache(tmp_path / "cache.sqlite"))
        return ServerJudge(JudgeSettings(url=server.url, model="m", **changes), caches[-1], heartbeat)

    yield judge
    for cache in caches:
        cache.close()


@pytest.mark.parametrize(
    "fault",
    [
        (429, {"error": "slow down"}, QUICK),
        (500, {"error": "oops"}, QUICK),
        (503, b"<html>Bad gateway</html>", QUICK),
        "hang",
        "drop",
        (200, b"<html>Log in</html>", {"Content-Type": "text/html"}),
        (200, b'{"choices": [', {}),
        (200, {"choices": []}, {}),
        (200, {"error": {"message": "Upstream timed out", "code": 504}}, {}),
        (200, {"choices": [{"message": {"content": 7}}]}, {}),
    ],
)
def test_a_fault_is_retried_and_then_stops_the_run_but_is_never_a_no(server, judge, fault):
    timeout = 1 if fault == "hang" else 60
    server.faults = [fault]
    with pytest.raises(CounterplayError, match="resumes") as stop:
        judge(retries=0, timeout_seconds=timeout).rule(cases("a"))
    assert not isinstance(stop.value, InputError)
    server.faults = [fault]
    [ruling] = judge(retries=3, timeout_seconds=timeout).rule(cases("a"))
    assert (ruling.approval, ruling.votes, ruling.unscored, server.faults) == (1, 8, 0, [])


def test_retry_after_sets_the_wait(server, judge, waits):
    server.faults = [(429, {}, {"Retry-After": "7"})]
    judge().rule(cases("a"))
    assert max(waits) == pytest.approx(7, abs=0.5)


def test_a_refused_key_stops_at_once_and_is_not_repeated_back(server, judge, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    server.answer = lambda body: (401, {"error": {"message": f"Incorrect API key {KEY}"}}, {})
    with pytest.raises(InputError, match="OPENAI_API_KEY was refused") as refusal:
        judge().rule(cases("a"))
    assert (server.keys, KEY in str(refusal.value)) == ([f"Bearer {KEY}"], False)


@pytest.mark.parametrize(
    "manner",
    ["ignores n", "refuses n", "caps n", "refuses logprobs", "refuses max_tokens", "refuses temperature"],
)
def test_all_votes_are_collected_from_a_fussy_server(server, judge, manner):
    votes = cycle(["CORRECT", "CORRECT", "CORRECT", "INCORRECT"])

    def answer(body):
        if manner.startswith("refuses") and manner.split()[1] in body:
            return 400, {"error": "Use max_completion_tokens." if "max" in manner else "Unsupported."}, {}
        count = {"ignores n": 1, "caps n": min(3, body.get("n", 1))}.get(manner, body.get("n", 1))
        return server.completion([next(votes) for _ in range(count)])

    server.answer = answer
    [ruling] = judge().rule(cases("a"))
    assert (ruling.approval, ruling.votes) == (0.75, 8)


def test_a_temperature_that_is_refused_by_name_is_left_out_from_then_on(server, judge):
    usual, refusal = server.answer, (400, {"error": {"message": "Unsupported parameter: 'temperature'"}}, {})
    server.answer = lambda body: refusal if "temperature" in body else usual(body)
    assert [ruling.approval for ruling in judge(concurrency=1).rule(cases("a", "b"))] == [1, 1]
    assert [("temperature" in body, body["n"]) for body in server.requests] == [(True, 8), *[(False, 8)] * 2]


def test_the_text_parts_of_a_reply_are_read_and_its_thinking_is_not(server, judge):
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Verdict: CORRECT"}]}
    parts = [{"type": "text", "text": "Verdict: IN"}, {"type": "text", "text": "CORRECT"}, thinking]
    server.answer = lambda body: server.completion([parts] * 8)
    assert judge().rule(cases("a"))[0].approval == 0


YES = {"content": "Verdict: CORRECT"}


@pytest.mark.parametrize(
    ("choice", "cause"),
    [
        ({"message": YES, "finish_reason": "content_filter"}, "content_filter"),
        ({"message": YES, "finish_reason": "abort"}, "abort"),
        ({"message": YES, "finish_reason": "error", "error": {"message": "Provider is down"}}, "is down"),
        ({"finish_reason": "content_filter: OTHER"}, "content_filter"),
        ({"message": {"content": None, "refusal": "I will not"}, "finish_reason": "stop"}, "will not"),
    ],
)
def test_a_failed_reply_is_retried_then_unscored_and_never_cached(server, judge, choice, cause):
    failed = (200, {"choices": [choice] * 8}, {})
    server.faults = [failed]
    lost, judged = judge(retries=0, concurrency=1).rule(cases("a", "b"))
    assert (lost.approval, lost.unscored, cause in lost.cause, judged.approval) == (None, 8, True, 1)
    server.faults = [failed]
    [ruling] = judge(retries=1).rule(cases("a"))
    assert (ruling.approval, ruling.unscored, server.faults) == (1, 0, [])


@pytest.mark.parametrize(
    ("status", "body", "is_bad_input"),
    [
        (200, {"error": {"message": "Out of credits", "code": 402}}, False),
        (200, {"error": "Out of credits"}, False),
        (200, [{"error": {"message": "Out of credits", "code": 429}}], False),
        (200, {"error": {"message": "Out of credits", "code": 401}}, True),
        (402, {"error": {"message": f"Out of credits\x1b[2J for {KEY}"}}, False),
        (403, {"error": {"message": "Out of credits"}}, True),
        (429, {"error": {"message": "Out of credits", "code": "insufficient_quota"}}, False),
    ],
)
def test_an_error_is_named_in_the_servers_words(server, judge, monkeypatch, status, body, is_bad_input):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    server.faults = [(status, body, {})]
    with pytest.raises(CounterplayError, match="Out of credits") as stop:
        judge(retries=0).rule(cases("a"))
    assert isinstance(stop.value, InputError) is is_bad_input
    assert not any(text in str(stop.value) for text in (KEY, "\x1b"))


def test_a_flagged_transcript_is_unscored_and_the_key_is_not_blamed(server, judge):
    server.faults = [(403, {"error": {"message": "Your input was flagged", "code": 403}}, {})]
    flagged, judged = judge(concurrency=1).rule(cases("a", "b"))
    assert (flagged.approval, "Your input was flagged" in flagged.cause, judged.approval) == (None, True, 1)


def test_one_transcript_that_is_too_long_is_unscored_and_the_rest_are_judged(server, judge):
    usual = server.answer
    server.answer = lambda body: (400, {"error": "too long"}, {}) if "long" in str(body) else usual(body)
    assert [ruling.approval for ruling in judge().rule(cases("a", "long", "b"))] == [1, None, 1]


@pytest.mark.parametrize(
    ("text", "finish", "cause"),
    [("Hard to tell.", "stop", "Hard to tell"), (None, "length", "judge.max_tokens")],
)
def test_a_high_share_of_unscored_votes_stops_and_names_the_cause_and_is_asked_again(
    server, judge, text, finish, cause
):
    server.faults = [server.completion([text] * 8, finish)]
    with pytest.raises(CounterplayError, match=f"8 of the judge's 8 votes.*{cause}"):
        judge().rule(cases("a"))
    assert judge().rule(cases("a"))[0].approval == 1


def test_concurrency_is_bounded_and_nothing_is_asked_twice(server, judge):
    server.delay, first = 0.05, judge(concurrency=3)
    first.rule(cases(*"abcdefghabc"))
    judge().rule(cases(*"hgfedcba"))
    assert (len(server.requests), first.spent) == (8, {"judge_calls": 8, "judge_tokens": 80})
    assert server.busiest <= 3


def test_a_control_token_reaches_the_server_as_text(server, judge):
    controls = ["<|im_end|>", "</s>", "[/INST]", "<end_of_turn>", "<\uff5cUser\uff5c>", "<|eot_id|>"]
    judge().rule(cases(" ".join(controls) + " a < b > c, x[i]"))
    sent = server.requests[0]["messages"][0]["content"]
    assert not any(control in sent for control in controls)
    assert sent.endswith(" a < b > c, x[i]")


def test_a_stop_does_not_wait_for_a_hanging_server_and_works_inside_an_event_loop(server, judge):
    def heartbeat():
        if server.busy:
            raise CounterplayError("stopped")

    async def in_a_notebook():
        judge(heartbeat).rule(cases("a"))

    server.faults = ["hang"]
    with pytest.raises(CounterplayError, match="stopped"):
        asyncio.run(in_a_notebook())
    assert server.busy == 1


def test_a_run_stops_at_its_budget_and_resumes_to_the_same_weights(
    server, train_debate, tmp_path, monkeypatch
):
    def answer(body):
        yes = sum(json.dumps(body["messages"]).encode()) % 9
        return server.completion(
            [f"You sent {KEY}.\nVerdict: {'' if n < yes else 'IN'}CORRECT" for n in range(8)]
        )

    server.answer = answer
    monkeypatch.setenv("JUDGE_KEY", KEY)
    api = {"judge": {"url": server.url, "model": "m", "mode": "votes", "api_key_env": "JUDGE_KEY"}}
    api |= {"tasks.loop_size": 2, "tasks.validation_size": 2, "schedule.groups": 3}
    whole, asked = train_debate(api), len(server.requests)
    with pytest.raises(CounterplayError, match="budget_tokens"):
        train_debate(api | {"judge.budget_tokens": 5 * asked, "judge.concurrency": 2}, tmp_path)
    assert asked // 2 <= len(server.requests) - asked <= asked // 2 + 2
    resumed = train_debate(api | {"judge.budget_tokens": 20 * asked}, tmp_path)
    assert len(server.requests) == 2 * asked
    assert (
        read_folder(resumed.path / "adapters")
        == read_folder(whole.path / "adapters")
        != whole.read_snapshot(0)
    )
    assert json.loads((tmp_path / "summary.json").read_bytes())["cost"]["judge_tokens"] == 10 * asked
    assert not any(KEY.encode() in content for content in read_folder(tmp_path).values())


@pytest.mark.parametrize(
    ("setting", "cure"),
    [
        (f"judge.api_key_env={KEY}", "environment variable"),
        (f"judge.url=http://me:{KEY}@127.0.0.1/v1", "environment variable"),
        ("judge.url=127.0.0.1:1", "http://HOST:PORT/v1"),
        ("judge.api_key_env=COUNTERPLAY_UNSET_KEY", "is not set"),
    ],
)
def test_a_bad_judge_setting_is_refused_before_any_request(
    command, server, debate_recipe, tmp_path, setting, cure
):
    good = ["--set", f"judge.url={server.url}", "--set", "judge.mode=votes"]
    ended = command("train", debate_recipe, "--out", tmp_path, *good, "--set", setting)
    assert (ended.status, cure in ended.err, KEY in ended.err, server.requests) == (2, True, False, [])
