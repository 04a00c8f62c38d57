"""When a result counts as the expected one. Both sides are plain data by now."""

import math
import re
from typing import Any

from counterplay.tasks.suites import Differential

_TOLERANCE = 1e-6
_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_INTEGER = re.compile(r"[-+]?\d+", re.ASCII)


def same_output(printed: str, expected: str) -> bool:
    """The same words on the same lines. Blank lines and the width of spaces do not count."""
    if printed == expected:
        return True
    got, wanted = _words(printed), _words(expected)
    return len(got) == len(wanted) and all(
        left == right or (len(left) == len(right) and all(map(_same_word, left, right)))
        for left, right in zip(got, wanted, strict=True)
    )


class Output(str):
    """What a program printed, which equals any text that says the same."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, str) and same_output(str(self), str(other))

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


def _words(text: str) -> list[list[str]]:
    return [words for line in text.splitlines() if (words := line.split())]


def _same_word(printed: str, expected: str) -> bool:
    if printed == expected:
        return True
    if not (_NUMBER.fullmatch(printed) and _NUMBER.fullmatch(expected)):
        return False
    if _INTEGER.fullmatch(expected):
        # An integer is exact, and may be a string of digits whose zeros matter. Only `2.0` for `2` is let by.
        whole, point, fraction = printed.partition(".")
        return whole == expected and bool(point) and not fraction.strip("0")
    return math.isfinite(float(expected)) and _close(float(printed), float(expected))


def _close(got: float, expected: float) -> bool:
    return math.isclose(got, expected, rel_tol=_TOLERANCE, abs_tol=_TOLERANCE)


def same_json(got: Any, expected: Any) -> bool:
    """Equality once `got` is written as JSON too, which has no tuples and only strings as keys."""
    if type(got).__module__ == "numpy":
        got = got.tolist()
    if isinstance(expected, list):
        is_list = isinstance(got, list | tuple)
        return is_list and len(got) == len(expected) and all(map(same_json, got, expected))
    if isinstance(expected, dict):
        if not isinstance(got, dict) or len(got) != len(expected):
            return False
        keyed = {_json_key(key): value for key, value in got.items()}
        return keyed.keys() == expected.keys() and all(same_json(keyed[k], expected[k]) for k in keyed)
    if isinstance(expected, float) and isinstance(got, int | float) and abs(got) < 1e308:
        return _close(got, expected)
    if isinstance(expected, float) and math.isnan(expected):
        return isinstance(got, float) and math.isnan(got)
    return bool(got == expected)


def _json_key(key: Any) -> Any:
    if key is None or isinstance(key, bool):
        return {None: "null", True: "true", False: "false"}[key]
    return str(key) if isinstance(key, int | float) else key


def same_as_reference(got: Any, expected: Any, arguments: list[Any], suite: Differential) -> bool:
    """EvalPlus's rules."""
    try:
        match suite.comparison:
            case "as_sets":
                return set(got) == set(expected)
            case "not_none":
                return (got if isinstance(got, bool) else got is not None) == _is_something(expected)
            case "root":
                value = sum(factor * math.pow(got, power) for power, factor in enumerate(arguments[0]))
                return bool(abs(value) <= suite.tolerance)
        if got == expected:
            return True
        tolerance = suite.tolerance or (_TOLERANCE if _is_floats(expected) else 0)
        return bool(tolerance) and type(got) is type(expected) and _all_close(got, expected, tolerance)
    except (TypeError, ValueError, OverflowError):
        return False


def _is_something(value: Any) -> bool:
    return value is not None and value is not False


def _is_floats(value: Any) -> bool:
    items = value if isinstance(value, list | tuple) else [value]
    return bool(items) and all(isinstance(item, float) for item in items)


def _all_close(got: Any, expected: Any, tolerance: float) -> bool:
    if isinstance(expected, list | tuple):
        return len(got) == len(expected) and all(
            _all_close(left, right, tolerance) for left, right in zip(got, expected, strict=True)
        )
    return bool(got == expected or abs(got - expected) <= tolerance + 1e-7 * abs(expected) < math.inf)
