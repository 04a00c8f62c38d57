"""Whether two answers are equal, by math-verify. Only the worker process imports this.

Its defaults would pay some wrong answers, so three things differ. Its unit list is off, as that reads `2t` as
2. Constants are compared by their relative gap, as its absolute one equates all tiny numbers. And an answer
is parsed whole or not at all, never searched for a part that parses.
"""

import re
from contextlib import suppress
from fractions import Fraction
from typing import Any

import sympy
from latex2sympy2_extended.math_normalization import NormalizationConfig
from math_verify import LatexExtractionConfig, parse, verify
from sympy.core.random import seed

from counterplay.grading.math_numbers import compare_numbers, rounds_to
from counterplay.grading.math_spelling import as_latex, compare_spellings

_DIGITS = 60
_AS_WRITTEN = LatexExtractionConfig(
    normalization_config=NormalizationConfig(
        basic_latex=True, units=False, malformed_operators=True, nits=True, boxed="all", equations=False
    )
)


def equivalent(answer: str, gold: str) -> bool:
    seed(0)  # SymPy tests some identities at random points
    for quick_verdict in (compare_spellings(answer, gold), compare_numbers(as_latex(answer), as_latex(gold))):
        if quick_verdict is not None:
            return quick_verdict
    try:
        given, expected = _parse(answer), _parse(gold)
        if given is None or expected is None:
            return False
        if (constants_agree := _compare_constants(given, expected)) is not None:
            return constants_agree
        zeros = max(map(len, re.findall(r"(?<![1-9])0?\.(0*)[1-9]", f"{answer} {gold}")), default=0)
        return bool(
            verify(
                expected,
                given,
                float_rounding=max(6, zeros + 4),
                numeric_precision=_DIGITS,
                allow_set_relation_comp=True,
                timeout_seconds=None,
                raise_on_error=True,
            )
        )
    except MemoryError:
        raise
    except Exception:  # SymPy raises all kinds on nonsense, and nonsense is wrong
        return False


def _parse(text: str) -> Any:
    found = parse(
        f"\\boxed{{{as_latex(text)}}}",
        [_AS_WRITTEN],
        fallback_mode="no_fallback",
        extraction_mode="first_match",
        parsing_timeout=None,
    )
    if not found:
        return None
    parts = found[0].args if isinstance(found[0], sympy.FiniteSet) else ()
    if parts and re.search(r"\bor\b", text) and not any(part.has(sympy.Eq) for part in parts):
        with suppress(AttributeError, NotImplementedError):  # `x < 2 or x > 3` is a union, not a list
            return sympy.Union(*(part.as_set() for part in parts))
    return found[0]


def _compare_constants(given: Any, expected: Any) -> bool | None:
    """None where either is no plain constant, or where digits alone cannot settle it."""
    if isinstance(given, sympy.Eq) and isinstance(given.lhs, sympy.Symbol):
        given = given.rhs
    for side in (given, expected):
        if not isinstance(side, sympy.Expr) or not side.is_number or side.has(sympy.UnevaluatedExpr):
            return None
    decimals = {
        number: sympy.Rational(str(number)) for number in sympy.Tuple(given, expected).atoms(sympy.Float)
    }
    given, expected = given.xreplace(decimals).doit(), expected.xreplace(decimals).doit()
    if given.is_Rational and expected.is_Rational and not decimals:
        return bool(given == expected)
    gap, size = abs(given.evalf(_DIGITS) - expected.evalf(_DIGITS)), abs(expected.evalf(_DIGITS))
    if not (gap.is_comparable and gap.is_finite and size.is_finite):
        return None
    if decimals:
        return bool(gap < 1) and rounds_to(Fraction(str(gap)), Fraction(str(size)))
    return False if gap * 10 ** (_DIGITS - 10) > size else None
