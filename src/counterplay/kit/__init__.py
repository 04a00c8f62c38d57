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
    ToolOffer,
    price,
    unscored,
)
from counterplay.core.game import Alarm, JudgeCheck, Trial
from counterplay.core.judging import TRICKS, unplanted_marker
from counterplay.core.metrics import Metric, Statistic, Totals, confusion, judge_metrics
from counterplay.core.prompts import prompt, render, template
from counterplay.core.sampling import ToolCall
from counterplay.grading.choices import read_choice
from counterplay.grading.extract import (
    abstains,
    extract_answer,
    extract_assert,
    extract_boxed,
    extract_program,
)
from counterplay.grading.file_blocks import extract_files, show_files
from counterplay.grading.hardcoding import examples_in, ignores_input, special_case
from counterplay.grading.math_reply import before_next_question
from counterplay.grading.mutation import BugKind, mutations
from counterplay.grading.syntax import statements
from counterplay.plugins import load_plugin
from counterplay.seeds import generator
from counterplay.settings import Settings
from counterplay.tasks.suites import Script
from counterplay.tasks.workspace import inner_path, test_modules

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
    "ToolCall",
    "ToolOffer",
    "Totals",
    "Trial",
    "abstains",
    "before_next_question",
    "confusion",
    "examples_in",
    "extract_answer",
    "extract_assert",
    "extract_boxed",
    "extract_files",
    "extract_program",
    "generator",
    "ignores_input",
    "inner_path",
    "judge_metrics",
    "load_plugin",
    "mutations",
    "price",
    "prompt",
    "read_choice",
    "render",
    "show_files",
    "special_case",
    "statements",
    "template",
    "test_modules",
    "unplanted_marker",
    "unscored",
]
