"""Whether two answers are equal, by math-verify. Only the worker process imports this."""

from math_verify import parse, verify


def equivalent(answer: str, gold: str) -> bool:
    given, expected = (parse(f"\\boxed{{{text}}}", parsing_timeout=None) for text in (answer, gold))
    return bool(verify(expected, given, timeout_seconds=None))
