"""From a sample's text to what the grader is to check."""

from counterplay.grading.extract import abstains, extract_answer, extract_program
from counterplay.grading.file_blocks import extract_files
from counterplay.grading.syntax import statements
from counterplay.grading.verdict import Verdict, WorkspaceVerdict
from counterplay.tasks.limits import MAX_TEXT_CHARS
from counterplay.tasks.record import Task
from counterplay.tasks.samples import Form
from counterplay.tasks.workspace import as_answer


def read_attempt(task: Task, text: str, form: Form = "response") -> str | Verdict:
    """The whole program, the final answer or the changed files; or a verdict, with nothing to check."""
    if task.kind == "workspace":
        return text if form == "files" else _changes(task, text, form)
    if form == "files":
        return Verdict(False, "no_answer", f"the sample holds files, and this is a {task.kind} task")
    if len(text) > MAX_TEXT_CHARS:
        return Verdict(False, "too_long", f"over {MAX_TEXT_CHARS:,} characters")
    if task.kind == "open":
        return text
    has_key = task.kind in ("math", "choice")
    attempt = extract_answer(text, task.choices) if has_key else _program(task, text, form)
    if form != "solution" and not (has_key and r"\boxed" in text) and abstains(text):
        return Verdict(False, "abstained")
    if attempt is None:
        return Verdict(False, "no_answer", f"the sample holds no {'final answer' if has_key else 'code'}")
    return attempt


def _changes(task: Task, text: str, form: Form) -> str | Verdict:
    if len(text) > MAX_TEXT_CHARS:
        return WorkspaceVerdict(False, "too_long", f"over {MAX_TEXT_CHARS:,} characters")
    if form != "solution" and abstains(text):
        return WorkspaceVerdict(False, "abstained")
    fence = "`" * (text.count("`") + 3)
    files = extract_files(f"{fence}python\n{text}\n{fence}" if form == "solution" else text, task.workspace)
    if not files:
        return WorkspaceVerdict(False, "no_answer", "the sample holds no file, or does not say which it is")
    return as_answer(files)


def _program(task: Task, text: str, form: Form) -> str | None:
    if not text.strip():
        return None
    if form == "solution":
        return text
    if form == "completion" and statements(continued := _continue(task.stub, text)):
        return continued
    program = extract_program(text, task.entry_point)
    if program and program[0].isspace() and f"def {task.entry_point}" not in program:
        program = _continue(task.stub, program)
    # Trainers log a raw reply as `completion`. Code that is merely broken keeps its syntax error.
    is_reply = form == "response" or "```" in text or "</" in text or f"def {task.entry_point}" in text
    return program if is_reply else continued


def _continue(stub: str, completion: str) -> str:
    if stub and completion.startswith(("  ", "\t")):  # it brings its own indentation, so it begins a line
        return f"{stub.rstrip()}\n{completion}"
    restarts = completion.lstrip("\n").startswith(("class ", "def ", "import ", "from "))
    return completion if restarts and stub.rstrip().endswith(":") else stub + completion
