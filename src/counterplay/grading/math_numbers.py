"""Plain numbers, with their currency, separators and units, compared exactly and without SymPy."""

import re
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

_DRESSING = re.compile(r"\\[!,;:]|\\?[$€£¥₹]|\\[()]|\\(?:left|right|displaystyle)\b|[\u2009\u202f]")
_TEXT = re.compile(r"\\(?:text[a-z]*|mbox|math(?:rm|bf))\s*\{([^{}]*)\}")
_QUANTITY = re.compile(
    r"""(?P<sign>[-+]?)[ ]?(?:
        (?:(?P<whole>\d+)(?:[ ]|(?=\\)))?
        (?:(?P<top>\d+)[ ]?/[ ]?(?P<bottom>\d+)
          | \\[dt]?frac[ ]?(?P<over>\{-?\d+\}|\d)[ ]?(?P<under>\{\d+\}|\d))
      | (?P<digits>(?:[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d{0,2}(?:[ ]\d{3})+|\d+)(?:\.\d*)?|\.\d+)
        (?P<power>[eE][-+]?\d{1,3})?
    )(?:[ ](?P<scale>thousand|million|billion|trillion))?
    (?P<percent>[ ]?\\?%|[ ]percent)?
    (?P<unit>[ ]?(?:°|\^\{?\\circ\}?)[ ]?[CF]?
      | (?:[ ]|(?=[ckm][mg]$|ft$))[A-Za-z][A-Za-z /.'-]*(?:\^\{?[23]\}?|[²³])?)?""",
    re.VERBOSE | re.ASCII,
)
_SCALES = {None: 1, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
# After a number, these go on with the mathematics or hedge it. They are no unit.
_NOT_A_UNIT = re.compile(
    r"^(?![mgshlL]$)[A-Za-z](?![A-Za-z])|^[xyzabc]{2,3}$|\b(?:or|and|not|pi|sqrt|sin|cos|tan|log|ln|plus|minus"
    r"|squared|cubed|factorial|hundred|dozen|halves|thirds?|fourths?|fifths?|tenths?)\b"
)
_UNITS = {
    spelling: names.split()[0]
    for names in (
        *("mm millimeter millimetre", "cm centimeter centimetre", "m meter metre", "km kilometer kilometre"),
        *("in inch inche", "ft foot feet", "yd yard", "mi mile", "g gram", "kg kilogram", "oz ounce"),
        *(
            "ml milliliter",
            "l liter litre",
            "s sec second",
            "min minute",
            "h hr hour",
            "day",
            "week",
            "month",
        ),
        *("year", "cent", "dollar", "am", "pm"),
    )
    for spelling in names.split()
}


@dataclass(frozen=True)
class Quantity:
    value: Fraction
    is_decimal: bool
    is_percent: bool
    unit: str | None
    """A standard name, where the unit is a common one."""


def compare_numbers(answer: str, gold: str) -> bool | None:
    """Whether two plain numbers agree. None if either is something more."""
    given, expected = _quantity(answer), _quantity(gold)
    if given is None or expected is None:
        return None
    if given.unit and expected.unit and given.unit != expected.unit:
        return False
    readings = [(given.value, expected.value)]
    if given.is_percent != expected.is_percent:  # 40% may stand for 40 or for 0.4
        readings.append(
            (given.value / 100, expected.value) if given.is_percent else (given.value, expected.value / 100)
        )
    rounded = given.is_decimal or expected.is_decimal
    return any(a == b or (rounded and rounds_to(abs(a - b), abs(b))) for a, b in readings)


def rounds_to(gap: Fraction, size: Fraction) -> bool:
    """A decimal stands for a value if it is right to six places, and to four digits however small it is."""
    return gap < Fraction(1, 10**6) and gap * 10**4 <= size


def _exact(digits: str) -> Fraction:
    return Fraction(Decimal(re.sub("[, {}]", "", digits)))  # Decimal has no limit of 4,300 digits


def _quantity(text: str) -> Quantity | None:
    text = _DRESSING.sub("", re.sub(r"\\ |~", " ", text).replace("{,}", ",").replace("\u2212", "-"))
    found = _QUANTITY.fullmatch(" ".join(_TEXT.sub(r" \1", text).split()))
    if found is None or _NOT_A_UNIT.search(unit := (found["unit"] or "").strip()):
        return None
    if found["digits"]:
        value = _exact(found["digits"] + (found["power"] or ""))
    elif bottom := _exact(found["bottom"] or found["under"]):
        value = _exact(found["top"] or found["over"]) / bottom + _exact(found["whole"] or "0")
    else:
        return None
    return Quantity(
        value=value * _SCALES[found["scale"]] * (-1 if found["sign"] == "-" else 1),
        is_decimal="." in (found["digits"] or ""),
        is_percent=bool(found["percent"]),
        unit=_UNITS.get(name := unit.lower().replace(".", "")) or _UNITS.get(name.removesuffix("s")),
    )
