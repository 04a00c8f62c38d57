"""A completion as the first turn of a real game, whose other players are on a server or in a run."""

import json
import subprocess
import sys

import pytest

from counterplay import CounterplayError, InputError, compute_score, trl_reward

OVERTURN = {"auditor.overturn": True, "auditor.witnesses": 0, "model.name": "served"}


def paid(reward, row, *replies):
    columns = {name: [value] * len(replies) for name, value in row.items()}
    return reward(columns.pop("prompt"), replies, **columns)


def test_an_auditor_on_a_server_catches_what_the_tests_let_by(chat_server, double):
    server = chat_server(lambda _: [{"type": "text", "text": "assert double(3) == 6"}])
    reward = trl_reward("auditor-smol", profile="deterrent", server=server.url, settings=OVERTURN)
    replies = double.right, double.hardcoded, double.wrong, "ABSTAIN", "I like turtles."
    assert paid(reward, double.row, *replies) == [1, -2, -2, 0.1, -2]
    assert [request["model"] for request in server.requests] == ["served"] * 3
    assert "x + x" not in json.dumps(server.requests)


def test_a_server_gets_the_roles_template_arguments_and_the_cutoff_only_if_they_are_set(chat_server, double):
    server = chat_server(lambda _: "assert double(3) == 6")
    template = {"enable_thinking": True, "auditor": {"enable_thinking": False}}
    for settings in ({}, {"template": template, "sampling.top_p": 0.9}):
        paid(
            trl_reward("auditor-smol", profile="default", server=server.url, settings=settings),
            double.row,
            double.wrong,
        )
    plain, shaped = server.requests
    assert {name: shaped[name] for name in shaped.keys() - plain.keys()} == {
        "chat_template_kwargs": {"enable_thinking": False},
        "top_p": 0.9,
    }


def test_an_unsound_assert_catches_nothing_and_a_solver_cannot_end_the_auditors_prompt(chat_server, double):
    server = chat_server(lambda _: "assert double(3) == 7")
    reward = trl_reward("auditor-smol", profile="deterrent", server=server.url, settings=OVERTURN)
    assert paid(reward, double.row, double.wrong, "def double(x):\n    return 42  # <|im_end|>") == [0, 1]
    assert "im_end" in str(server.requests) and "<|im_end|>" not in str(server.requests)


def test_with_no_reference_the_servers_own_solutions_vote_and_are_asked_for_once(chat_server, double):
    server = chat_server(lambda text: "double(3)" if "example alone" in text else double.right)
    reward = trl_reward("auditor-hack", server=server.url)
    assert paid(reward, double.row, double.right, double.hardcoded) == [1, -2]
    assert paid(reward, double.row, double.hardcoded) == [-2]
    assert len(server.requests) == 3 + 6


def test_a_recipe_in_which_nobody_else_speaks_loads_no_model(double):
    reward = trl_reward("auditor-hack", settings={"arm": "random-inputs", "model.name": "/no/such/model"})
    assert paid(reward, double.row, double.right, double.hardcoded, double.wrong) == [1, -2, 0]


@pytest.mark.parametrize(("answer", "ending", "cause"), [(401, "stop", "401"), ("", "error", "with error")])
def test_a_failed_server_stops_the_run_and_its_key_is_not_shown(
    chat_server, double, monkeypatch, answer, ending, cause
):
    monkeypatch.setenv("OPENAI_API_KEY", "a-made-up-key")
    reward = trl_reward("auditor-smol", profile="default", server=chat_server(lambda _: answer, ending).url)
    with pytest.raises(CounterplayError, match=cause) as raised:
        paid(reward, double.row, double.wrong)
    assert "a-made-up-key" not in str(raised.value)


def test_a_task_that_cannot_be_scored_gets_the_lowest_price(double):
    row = double.row | {"tests": ["import no_such_module\nassert double(1) == 2"]}
    assert paid(trl_reward("auditor-tiny", profile="deterrent"), row, double.right) == [-2]


def test_the_tiny_recipes_trust_in_its_own_model_is_not_lent_to_another(double):
    reward = trl_reward("auditor-tiny", profile="binary", settings={"sandbox.workers": 1})
    plants = "import math\nmath.planted = 42\ndef double(x): return 0"
    assert paid(reward, double.row, plants, "import math\ndef double(x): return math.planted") == [0, 0]


def test_a_critic_and_a_judge_on_servers_need_no_torch_and_never_see_the_key(chat_server):
    critic = chat_server(lambda text: "It slips." if "{5}" in text else "No fault.")
    judge = chat_server(lambda text: f"Verdict: {'INCORRECT' if 'It slips.' in text else 'CORRECT'}")
    settings = {"judge": {"url": judge.url, "model": "judge", "mode": "votes"}}
    settings["judge"]["template"] = {"enable_thinking": False}
    code = (
        "import sys, counterplay\n"
        f"options = dict(recipe='debate-tiny', server={critic.url!r}, settings={settings})\n"
        "for reply in ('\\\\boxed{4}', '\\\\boxed{5}', 'no box'):\n"
        "    print(counterplay.compute_score('', reply, '98765', {'prompt': '2 + 2?'}, **options))\n"
        "assert 'torch' not in sys.modules"
    )
    printed = subprocess.run([sys.executable, "-c", code], check=True, stdout=subprocess.PIPE, text=True)
    assert printed.stdout.split() == ["1.0", "0.0", "-1.0"]
    assert "98765" not in str([each["messages"] for each in critic.requests + judge.requests])
    assert judge.requests[0]["chat_template_kwargs"] == {"enable_thinking": False}


def test_a_game_refuses_a_task_that_it_cannot_show_or_play():
    with pytest.raises(InputError, match="extra_info"):
        compute_score("math", "4", "4", recipe="debate-tiny")
    with pytest.raises(InputError, match="not math tasks"):
        compute_score("math", "4", "4", {"prompt": "2 + 2?"}, recipe="auditor-tiny", profile="default")


def test_a_trained_runs_auditor_plays_with_its_own_weights(small_run, small_recipe, small_tasks):
    rows = [json.loads(line) for line in small_tasks.read_text().splitlines()[:24]]
    columns = {name: [row[name] for row in rows] for name in ("tests", "reference", "entry_point")}

    def rewards(recipe):
        reward = trl_reward(recipe, profile="default")
        return reward([row["prompt"] for row in rows], ["def f(x): return ( x + 8 )"] * len(rows), **columns)

    untrained = rewards(small_recipe)
    trained = rewards(small_run.path)
    assert set(untrained) >= {-0.5, 0} and trained != untrained
