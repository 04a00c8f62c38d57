"""Proofs that two formulas are equal: math-verify's parser reads each whole, and SymPy compares them.

Only the sandbox imports this, and it runs in a checker.
"""

import re
import resource
import signal
from contextlib import suppress
from typing import Any

import sympy
from latex2sympy2_extended.latex2sympy2 import ConversionConfig, NormalizationConfig, latex2sympy

from counterplay.grading.math_compare import is_close
from counterplay.sandbox.children import Children

_MEMORY_BYTES = 2**30


def work(children: Children, job: tuple[str, str, bool]) -> bool:
    signal.setitimer(signal.ITIMER_PROF, children.limits.cpu_seconds)  # which ends the checker
    try:
        return _prove(*job)
    except MemoryError:
        raise
    except Exception:  # the parser and SymPy raise all kinds on nonsense, and nonsense is wrong
        return False


def _prove(given: str, expected: str, scaled: bool) -> bool:
    sympy.core.random.seed(0)  # SymPy tests some identities at random points
    a, b = _parse(given), _parse(expected)
    if scaled:
        ratio = sympy.simplify(a / b)
        return bool(ratio.is_number and ratio.is_positive)
    if a.is_number and b.is_number and a.is_finite and re.search(r"\.\d{6}", given + expected):
        return is_close((a - b).evalf(60) + b.evalf(60), b.evalf(60), given, expected)
    return not a.has(sympy.zoo, sympy.nan) and (a == b or a.equals(b) is True)


def _parse(text: str) -> Any:
    # The parser would add the numbers in `2(3)` or `2 3`, and drop a prime, a base or a transpose.
    text = re.sub(r"(?<![_^\d])(\d+|\)) ?(?=\(-?\d|(?<=\))\d)", r"\1 \\cdot ", text.removeprefix("+"))
    if re.search(r"(?<![_^\d])\d+ +\d|\d_|['~%]|\^\{?T", text):
        raise ValueError(text)
    parsed = latex2sympy(
        text,
        is_real=True,
        normalization_config=NormalizationConfig(malformed_operators=True, boxed="none"),
        conversion_config=ConversionConfig(lowercase_symbols=False),
    )
    exact = {number: sympy.Rational(str(number)) for number in parsed.atoms(sympy.Float)}
    return parsed.xreplace(exact | {sympy.Symbol("i", real=True): sympy.I}).doit()


_prove(r"\frac{x}{2}", "0.5(x+1)", False)  # late imports and parser tables, outside any answer's time
with suppress(ValueError, OSError):  # macOS has no such limit
    resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, _MEMORY_BYTES))
