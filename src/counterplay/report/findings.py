"""The episodes that a study's runs set aside for the user, such as disputed asserts, gathered by task."""

from dataclasses import dataclass, field

from counterplay.errors import InputError
from counterplay.report.episodes import priced
from counterplay.report.reading import Row, Study
from counterplay.runs.folder import FINDINGS

MOST_TASKS, MOST_EXAMPLES = 50, 3


@dataclass
class Finding:
    task_id: str
    reason: str
    count: int = 0
    examples: dict[str, Row] = field(default_factory=dict)
    """By the assert, or else by the last reply, so that no two are alike."""


def findings(study: Study) -> list[Finding]:
    """The task with the most episodes comes first."""
    found: dict[tuple[str, str, str], Finding] = {}
    for run in study.runs:
        try:
            for row in run.folder.rows(FINDINGS):
                key = row["source"], row["task_id"], row["finding"]
                finding = found.setdefault(key, Finding(row["task_id"], row["finding"]))
                finding.count += 1
                reply = row["details"].get("assert") or row["turns"][-1]["text"]
                if reply not in finding.examples and len(finding.examples) < MOST_EXAMPLES:
                    finding.examples[reply] = priced(run, row) | {"run": run.name}
        except (KeyError, ValueError) as error:
            path = run.folder.path / FINDINGS
            raise InputError(f"{path} is damaged ({error}). Restore it, or leave this run out.") from None
    return sorted(found.values(), key=lambda finding: -finding.count)
