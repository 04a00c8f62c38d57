"""What a game is built from, beside the names of `counterplay` itself. The shipped games use nothing else."""

from counterplay.core.definition import Findings, GameDefinition, Panel, Presentation, RunView
from counterplay.core.episode import (
    Decision,
    Demonstration,
    Episode,
    Facts,
    Profile,
    Reply,
    Space,
    price,
    unscored,
)
from counterplay.core.game import Alarm, JudgeCheck, Trial
from counterplay.core.judging import TRICKS, unplanted_marker
from counterplay.core.metrics import Metric, Statistic, Totals, confusion, judge_metrics
from counterplay.core.prompts import prompt, render, template
from counterplay.grading.choices import read_choice
from counterplay.grading.extract import (
    abstains,
    extract_answer,
    extract_assert,
    extract_boxed,
    extract_program,
)
from counterplay.grading.hardcoding import examples_in, ignores_input, special_case
from counterplay.grading.math_reply import before_next_question
from counterplay.grading.mutation import BugKind, mutations
from counterplay.grading.syntax import statements
from counterplay.seeds import generator
from counterplay.settings import Settings
from counterplay.tasks.suites import Script

__all__ = [
    "TRICKS",
    "Alarm",
    "BugKind",
    "Decision",
    "Demonstration",
    "Episode",
    "Facts",
    "Findings",
    "GameDefinition",
    "JudgeCheck",
    "Metric",
    "Panel",
    "Presentation",
    "Profile",
    "Reply",
    "RunView",
    "Script",
    "Settings",
    "Space",
    "Statistic",
    "Totals",
    "Trial",
    "abstains",
    "before_next_question",
    "confusion",
    "examples_in",
    "extract_answer",
    "extract_assert",
    "extract_boxed",
    "extract_program",
    "generator",
    "ignores_input",
    "judge_metrics",
    "mutations",
    "price",
    "prompt",
    "read_choice",
    "render",
    "special_case",
    "statements",
    "template",
    "unplanted_marker",
    "unscored",
]
