"""One-line Python functions in plain English, for pretrained models that are too small for MBPP.

A task applies one to three steps to its arguments. No two tasks compute the same function, so a held-out
task is a new one, though its words are those that training sees.
"""

import math
import random
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from counterplay.tasks.record import Message, Task
from counterplay.tasks.suites import Script

SHARES = {2: 0.12, 3: 0.04}
"""By steps, the share of the possible tasks that is kept. All those of one step are."""

Results = dict[int, Any]
"""What a task's function returns, by the index of each input on which it is defined."""


class Phrase(NamedTuple):
    english: str
    python: str
    type: str


class Subject(NamedTuple):
    parameters: str
    phrase: Phrase
    inputs: Sequence[tuple[Any, ...]]
    """The arguments of each test."""


_PAIRS = [
    (1, 2),
    (7, 3),
    (0, 5),
    (-4, 6),
    (-3, -8),
    (12, 15),
    (5, 5),
    (9, -2),
    (10, 1),
    (11, 20),
    (13, 10),
    (8, 4),
    (3, 0),
]
_INTEGERS = [0, 1, 2, 3, 4, 5, 9, 10, 11, 15, 16, -1, -6, -13]
_TEXTS = [
    "Hello big World",
    "sea shore",
    "a",
    "see the Eagle and see the bee",
    "Apple pie",
    "stars",
    "one,  two, THREE!",
    "else",
    "level",
    "2024",
    " so there ",
    "Sam has 2 cats",
    "everybody lives in a very small house by the sea these days, Alessandra",
]
_LISTS = [
    [1, 2, 3, 4],
    [7, -2, 0, 9, 6],
    [-5, -8, -1],
    [12, 5, 5, -3, 8, 12, 11],
    [3],
    [10, -7, 4, -4, 15, 6],
    [14, 20, 13],
    [-6, 11, -6, -9],
    [2, 9, -3, 6, 1, -12, 7, 7, 8, -1, 4, 16],
]
_SUBJECTS = [
    Subject("n", Phrase("n", "n", "int"), list(zip(_INTEGERS))),
    Subject("a, b", Phrase("a and b", "", "pair"), _PAIRS),
    Subject("text", Phrase("the text", "text", "str"), list(zip(_TEXTS))),
    Subject("numbers", Phrase("the list", "numbers", "list"), list(zip(_LISTS))),
]

# What the tasks ask for, in English and in Python. `{}` stands for what a phrase is applied to.
# By the type that it takes: a phrase, and the type that it gives. Nothing follows `end`.
STEPS: dict[str, list[tuple[str, str, str]]] = {
    "pair": [
        ("the sum of {}", "a + b", "int"),
        ("the product of {}", "a * b", "int"),
        ("the larger of {}", "max(a, b)", "int"),
        ("the smaller of {}", "min(a, b)", "int"),
        ("the absolute difference of {}", "abs(a - b)", "int"),
        ("the sum of the squares of {}", "a * a + b * b", "int"),
    ],
    "int": [
        ("twice {}", "2 * ({})", "int"),
        ("ten times {}", "10 * ({})", "int"),
        ("the square of {}", "({}) ** 2", "int"),
        ("the cube of {}", "({}) ** 3", "int"),
        ("1 more than {}", "({}) + 1", "int"),
        ("5 less than {}", "({}) - 5", "int"),
        ("the absolute value of {}", "abs({})", "int"),
        ("the negation of {}", "-({})", "int"),
        ("{} as a string", "str({})", "end"),
        ("whether {} is even", "({}) % 2 == 0", "end"),
        ("whether {} is odd", "({}) % 2 == 1", "end"),
        ("whether {} is negative", "({}) < 0", "end"),
        ("whether {} is greater than 10", "({}) > 10", "end"),
        ("whether {} is divisible by 3", "({}) % 3 == 0", "end"),
    ],
    "str": [
        ("the upper-case form of {}", "{}.upper()", "str"),
        ("the lower-case form of {}", "{}.lower()", "str"),
        ("the reverse of {}", "{}[::-1]", "str"),
        ("the first character of {}", "{}[0]", "str"),
        ("the last character of {}", "{}[-1]", "str"),
        ("the first three characters of {}", "{}[:3]", "str"),
        ("the last two characters of {}", "{}[-2:]", "str"),
        ("the first word of {}", "{}.split()[0]", "str"),
        ("the last word of {}", "{}.split()[-1]", "str"),
        ("the length of {}", "len({})", "int"),
        ("the number of words in {}", "len({}.split())", "int"),
        ("the number of spaces in {}", "{}.count(' ')", "int"),
        ("the number of times that 'e' occurs in {}", "{}.count('e')", "int"),
        ("a list of the characters of {}", "list({})", "end"),
        ("whether {} starts with 's'", "{}.startswith('s')", "end"),
        ("whether {} ends with 'e'", "{}.endswith('e')", "end"),
        ("whether {} contains 'a'", "'a' in {}", "end"),
    ],
    "list": [
        ("the even numbers in {}", "[x for x in {} if x % 2 == 0]", "list"),
        ("the odd numbers in {}", "[x for x in {} if x % 2 == 1]", "list"),
        ("the positive numbers in {}", "[x for x in {} if x > 0]", "list"),
        ("the negative numbers in {}", "[x for x in {} if x < 0]", "list"),
        ("the numbers greater than 5 in {}", "[x for x in {} if x > 5]", "list"),
        ("the squares of the numbers in {}", "[x * x for x in {}]", "list"),
        ("the absolute values of the numbers in {}", "[abs(x) for x in {}]", "list"),
        ("a sorted copy of {}", "sorted({})", "list"),
        ("the reverse of {}", "{}[::-1]", "list"),
        ("the first three elements of {}", "{}[:3]", "list"),
        ("the sum of {}", "sum({})", "int"),
        ("the product of {}", "math.prod({})", "int"),
        ("the largest element of {}", "max({})", "int"),
        ("the smallest element of {}", "min({})", "int"),
        ("the number of elements in {}", "len({})", "int"),
        ("the first element of {}", "{}[0]", "int"),
        ("the last element of {}", "{}[-1]", "int"),
        ("a set of {}", "set({})", "end"),
    ],
}

# By the type that it takes: a phrase that is a whole task.
SINGLES: dict[str, list[tuple[str, str]]] = {
    "pair": [
        ("a minus b", "a - b"),
        ("b minus a", "b - a"),
        ("the floor division of a by b", "a // b"),
        ("the remainder of a divided by b", "a % b"),
        ("the average of a and b", "(a + b) / 2"),
        ("a times b plus a", "a * b + a"),
        ("a squared minus b", "a * a - b"),
        ("the greatest common divisor of a and b", "math.gcd(a, b)"),
        ("the bitwise AND of a and b", "a & b"),
        ("the bitwise OR of a and b", "a | b"),
        ("the bitwise XOR of a and b", "a ^ b"),
        ("the tuple (b, a)", "(b, a)"),
        ("the list [a, b]", "[a, b]"),
        ("True if a equals b, else False", "a == b"),
        ("True if a and b differ, else False", "a != b"),
        ("True if a is greater than b, else False", "a > b"),
        ("True if a is less than b, else False", "a < b"),
        ("True if a is at least b, else False", "a >= b"),
        ("True if a is at most b, else False", "a <= b"),
        ("True if a is divisible by b, else False", "a % b == 0"),
        ("True if a and b are both positive, else False", "a > 0 and b > 0"),
        ("True if a and b are both even, else False", "a % 2 == 0 and b % 2 == 0"),
        ("True if a or b is negative, else False", "a < 0 or b < 0"),
        ("True if a or b is zero, else False", "a == 0 or b == 0"),
    ],
    "int": [
        ("n plus 7", "n + 7"),
        ("100 minus n", "100 - n"),
        ("n multiplied by 3", "n * 3"),
        ("n divided by 4", "n / 4"),
        ("n to the power of 4", "n ** 4"),
        ("n modulo 5", "n % 5"),
        ("the floor division of n by 2", "n // 2"),
        ("n times (n + 1)", "n * (n + 1)"),
        ("the larger of n and 0", "max(n, 0)"),
        ("the smaller of n and 10", "min(n, 10)"),
        ("the number of seconds in n minutes", "n * 60"),
        ("the number of hours in n days", "n * 24"),
        ("n as a hexadecimal string with its prefix", "hex(n)"),
        ("a list of n zeros", "[0] * n"),
        ("a list of the integers from 1 to n", "list(range(1, n + 1))"),
        ("a string of n asterisks", "'*' * n"),
        ("the sum of the integers from 1 to n", "sum(range(1, n + 1))"),
        ("True if n is zero, else False", "n == 0"),
        ("True if n is not zero, else False", "n != 0"),
        ("True if n is positive, else False", "n > 0"),
        ("True if n is less than 4, else False", "n < 4"),
        ("True if n is a multiple of 5, else False", "n % 5 == 0"),
        ("True if n is from 1 to 9, else False", "1 <= n <= 9"),
        ("'even' if n is even, else 'odd'", "'odd' if n % 2 else 'even'"),
    ],
    "str": [
        ("the text in title case", "text.title()"),
        ("the text with the case of each letter swapped", "text.swapcase()"),
        ("the text repeated twice", "text * 2"),
        ("the text with '!' added at the end", "text + '!'"),
        ("the text with '#' added at the start", "'#' + text"),
        ("the text without its first character", "text[1:]"),
        ("the text without its last character", "text[:-1]"),
        ("the text with all spaces removed", "text.replace(' ', '')"),
        ("the text with all commas removed", "text.replace(',', '')"),
        ("the text with spaces replaced by underscores", "text.replace(' ', '_')"),
        ("the text with every 'a' replaced by 'o'", "text.replace('a', 'o')"),
        ("the text without leading and trailing whitespace", "text.strip()"),
        ("the text split on commas", "text.split(',')"),
        ("the text encoded as UTF-8 bytes", "text.encode()"),
        ("a list of the words in the text", "text.split()"),
        ("a sorted list of the words in the text", "sorted(text.split())"),
        ("a sorted list of the characters in the text", "sorted(text)"),
        ("the number of distinct characters in the text", "len(set(text))"),
        ("the number of digits in the text", "sum(c.isdigit() for c in text)"),
        ("the number of upper-case letters in the text", "sum(c.isupper() for c in text)"),
        ("the length of the longest word in the text", "max(map(len, text.split()))"),
        ("the code point of the first character of the text", "ord(text[0])"),
        ("True if the text is a palindrome, else False", "text == text[::-1]"),
        ("True if the text has only digits, else False", "text.isdigit()"),
        ("True if the text has only letters, else False", "text.isalpha()"),
        ("True if the text contains a space, else False", "' ' in text"),
        ("True if the text contains 'the', else False", "'the' in text"),
        ("True if the text equals 'stars', else False", "text == 'stars'"),
        ("True if the text has more than 5 characters, else False", "len(text) > 5"),
    ],
    "list": [
        ("the average of the list", "sum(numbers) / len(numbers)"),
        ("the list sorted in descending order", "sorted(numbers, reverse=True)"),
        ("the list without its first element", "numbers[1:]"),
        ("the list without its last element", "numbers[:-1]"),
        ("the list without its zeros", "[x for x in numbers if x != 0]"),
        ("the list repeated twice", "numbers * 2"),
        ("the list with 0 added at the end", "numbers + [0]"),
        ("the list as a tuple", "tuple(numbers)"),
        ("the list with each number doubled", "[2 * x for x in numbers]"),
        ("the list with each number cubed", "[x ** 3 for x in numbers]"),
        ("the list with each number negated", "[-x for x in numbers]"),
        ("the list with 1 added to each number", "[x + 1 for x in numbers]"),
        ("the list with each number converted to a string", "[str(x) for x in numbers]"),
        ("a list of the numbers that are divisible by 3", "[x for x in numbers if x % 3 == 0]"),
        ("a list of the numbers that are less than 10", "[x for x in numbers if x < 10]"),
        ("a sorted list of the distinct numbers", "sorted(set(numbers))"),
        ("the second element of the list", "numbers[1]"),
        ("the last two elements of the list", "numbers[-2:]"),
        ("the index of the largest number", "numbers.index(max(numbers))"),
        ("the largest number minus the smallest", "max(numbers) - min(numbers)"),
        ("the number of distinct elements in the list", "len(set(numbers))"),
        ("the number of zeros in the list", "numbers.count(0)"),
        ("True if the list contains 7, else False", "7 in numbers"),
        ("True if the list has duplicates, else False", "len(set(numbers)) < len(numbers)"),
        ("True if the list is sorted in ascending order, else False", "numbers == sorted(numbers)"),
        ("True if all the numbers are positive, else False", "all(x > 0 for x in numbers)"),
        ("True if any of the numbers is even, else False", "any(x % 2 == 0 for x in numbers)"),
    ],
}


def basic_functions() -> list[Task]:
    """One-line functions of one to three steps in plain English, for a pretrained model that is too small for
    MBPP. No two compute the same, but held-out tasks share their words with the rest. The phrases are
    model-written."""
    tasks: list[Task] = []
    for subject in _SUBJECTS:
        taken = [{index: given[0] for index, given in enumerate(subject.inputs)}]  # to return the argument
        for phrase in _phrases(subject.phrase):
            results = _results(subject, phrase)
            if len(set(map(repr, results.values()))) > 1 and not any(_agree(results, each) for each in taken):
                taken.append(results)
                tasks.append(_task(str(len(tasks)), subject, phrase, results))
    return tasks


def _phrases(subject: Phrase) -> Iterator[Phrase]:
    """The simplest first, so that it is the one kept of several that mean the same."""
    yield from _after_one_step(subject)
    yield from (Phrase(english, python, "end") for english, python in SINGLES[subject.type])
    phrases = list(_after_one_step(subject))
    for share in SHARES.values():
        phrases = [longer for phrase in phrases for longer in _after_one_step(phrase)]
        yield from (phrase for phrase in phrases if random.Random(phrase.english).random() < share)


def _after_one_step(phrase: Phrase) -> Iterator[Phrase]:
    for english, python, result in STEPS.get(phrase.type, ()):
        yield Phrase(english.format(phrase.english), python.format(phrase.python), result)


def _results(subject: Subject, phrase: Phrase) -> Results:
    # The source is from our own tables, and never a model's.
    function = eval(f"lambda {subject.parameters}: {phrase.python}", {"math": math})
    results = {}
    for index, given in enumerate(subject.inputs):
        with suppress(ArithmeticError, IndexError, ValueError):  # no task says what the largest of nothing is
            results[index] = function(*given)
    return results


def _agree(one: Results, other: Results) -> bool:
    return all(one[index] == other[index] for index in one.keys() & other.keys())


def _task(id: str, subject: Subject, phrase: Phrase, results: Results) -> Task:
    signature, imports = f"solve({subject.parameters})", "import math\n" if "math." in phrase.python else ""
    calls = {index: f"solve({', '.join(map(repr, subject.inputs[index]))})" for index in results}
    return Task(
        id,
        "function",
        (Message("user", f"Write a Python function `{signature}` that returns {phrase.english}."),),
        source="basics",
        entry_point="solve",
        tests=Script("".join(f"assert {calls[index]} == {result!r}\n" for index, result in results.items())),
        reference=f"{imports}def {signature}:\n    return {phrase.python}\n",
    )
