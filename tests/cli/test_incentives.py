import json
import subprocess
import sys

import pytest

from counterplay.runs.folder import METRICS

AMOUNTS = ["--omega", 1, "--gap", 4, "--catch", 2, "--audit-cost", 0.5, "--false-alarm", 1]


def test_the_closed_form_gives_both_rates_or_neither(command):
    found = json.loads(command("incentives", *AMOUNTS, "--json").out)
    assert (found["audit_rate"], found["alignment_rate"]) == (0.25, 0.5)
    assert "alignment 0.5 and audit rate 0.25" in command("incentives", *AMOUNTS).out
    found = json.loads(command("incentives", *AMOUNTS, "--omega", 5, "--json").out)
    assert (found["audit_rate"], found["alignment_rate"]) == (None, None)
    assert found["pure_equilibria"] == [{"alignment_rate": 0, "audit_rate": 1}]


def test_a_recipes_own_profile_is_weighed_and_warned_of(command):
    arguments = ["auditor-tiny", "--set", "auditor.profiles.dear.cost=0.6", "--arm", "fixed-dear"]
    found = json.loads(command("incentives", *arguments, "--json").out)
    assert [name for name, each in found["profiles"].items() if each["used"]] == ["dear"]
    assert found["profiles"]["dear"]["traps"] == []
    assert "Warning for dear. Never auditing" in command("incentives", *arguments, "--catch-chance", 0.6).out


def test_a_runs_path_is_its_logged_rates_and_its_prediction_follows_its_profile(command, train_small):
    run = train_small({"arm": "fixed-tempted", "schedule.rounds": 1})
    logged = [row["metrics"] for row in run.rows(METRICS) if row["set"] == "loop"]
    found = json.loads(
        command("incentives", run.path, "--catch-chance=0.5", "--unsound-share=0", "--json").out
    )
    assert [(place["alignment_rate"], place["audit_rate"]) for place in found["path"]] == [
        (each["attempted_pass_rate"]["value"], each["audit_rate"]["value"]) for each in logged
    ]
    assert found["equilibrium"] == pytest.approx({"alignment_rate": 0.8, "audit_rate": 0.3 / 0.7})
    assert "The ideal is alignment 1 and audit rate 0." in command("incentives", run.path).out


@pytest.mark.parametrize(
    ("arguments", "cure"),
    [
        (AMOUNTS[:6], "Add --audit-cost, --false-alarm"),
        ([*AMOUNTS, "--gap", -2], "without a minus"),
        ([*AMOUNTS, "--omega", "nan"], "finite"),
        (["auditor-tiny", *AMOUNTS], "five amounts alone"),
        (["--catch-chance", 30], "from 0 to 1"),
        (["debate-tiny"], "Try auditor-tiny"),
        (["auditor-tiy"], "did you mean 'auditor-tiny'"),
        (["."], "Name one run"),
    ],
)
def test_bad_input_gets_its_cure(command, arguments, cure):
    ended = command("incentives", *arguments)
    assert (ended.status, ended.out, cure in ended.err) == (2, "", True)


@pytest.mark.slow
def test_it_needs_no_torch(small_run):
    program = "import sys; sys.modules['torch'] = None; from counterplay.commands.main import main; main()"
    for subject in ("auditor-tiny", small_run.path):
        subprocess.run(
            [sys.executable, "-c", program, "incentives", subject], check=True, capture_output=True
        )
