import warnings

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from counterplay.grading.extract import (
    abstains,
    extract_answer,
    extract_assert,
    extract_boxed,
    extract_program,
)
from counterplay.tasks.sources import read_source

FUNCTION = "import math\n\ndef area(r):\n    return math.pi * r ** 2"
PROGRAM = "n = int(input())\nfor i in range(n):\n    print(i)"
WRAPPINGS = [
    "CODE",
    "CODE\n",
    "```\nCODE\n```",
    "```py\nCODE\n```",
    "```Python3\nCODE\n```\n",
    "~~~python\nCODE\n~~~",
    "````python\nCODE\n````",
    "<code>CODE</code>",
    "Use <code>area</code> so:\n<answer>\n<code>\nCODE\n</code>\n</answer>",
    "[PYTHON]\nCODE\n[/PYTHON]\nDone.",
    "CODE\n[/PYTHON]",
    "[BEGIN]\nCODE\n[DONE]",
    "\\begin{code}\nCODE\n\\end{code}",
    '<pre><code class="language-python">CODE</code></pre>',
    "<solution>\n```python\nCODE\n```\n</solution>",
    "CODE\n```",
    "CODE\n```\nThat is all.",
    "```python\nCODE",
    "```python\nCODE```",
    "Sure! Here it is: ```python\nCODE\n```",
    "Here is the code:\n\nCODE\n\nThis function is simple.",
    "CODE\n\n**Explanation:**\nIt works.",
    "```python\nCODE\n```\nUse it so:\n```python\nprint(area(2))\n```",
    "```python\nCODE\n```\nOutput:\n```\n12.5\n```",
    "CODE\n```\nUse it so:\n```python\nprint(area(2))\n```",
    "Install:\n```bash\npip install x\n```\nThen:\n```python\nCODE\n```",
    "We know that\ny = 2 * x\nso here it is:\n```\nCODE\n```",
    "<think>```python\ndef area(r):\n    return input()\n```</think>```python\nCODE\n```",
    "```python\ndef area(r):\n    return input()\n```\nThat is wrong. Instead:\n```python\nCODE\n```",
]
EXTRACTORS = [extract_program, abstains, extract_assert, extract_answer, extract_boxed]
PIECES = [
    *("```", "```python", "\n", "\r\n", " ", "\t", "def f(x):", "assert ", "return ", "'''", '"""', '"', "'"),
    *("(", ")", "[", "{", "}", "\\", r"\d", r"\boxed", "$", "####", "Answer:", "ABSTAIN", "<think>"),
    *(
        "<code>",
        "</code>",
        "[PYTHON]",
        "print(f(1))",
        "</think>",
        "1",
        "1if",
        ",",
        ".",
        "x",
        "=",
        "#",
        "**",
        "\x00",
        "\ud800",
        "\x0c",
        "é",
        "is",
    ),
]


@pytest.mark.parametrize("wrapping", WRAPPINGS)
@pytest.mark.parametrize(("code", "entry_point"), [(FUNCTION, "area"), (PROGRAM, None)])
def test_every_wrapping_gives_the_same_program(wrapping, code, entry_point):
    reply = wrapping.replace("CODE", code)
    assert extract_program(reply, entry_point) == code
    assert extract_program(reply.replace("\n", "\r\n"), entry_point) == code


@pytest.mark.parametrize(
    "demo",
    [
        "r = float(input('Radius: '))\nprint(area(r))",
        "assert area(1) == 3",
        "result = area(2)\nother = 1 / (result - result)",
        "for line in sys.stdin:\n    print(area(int(line)))",
        "unittest.main()",
        ">>> area(0)\n0.0",
    ],
)
def test_a_demo_in_the_same_block_is_dropped(demo):
    assert extract_program(f"```python\n{FUNCTION}\n\n{demo}\n```", "area") == FUNCTION


def test_a_demo_that_is_a_function_is_not_started():
    code = f"{FUNCTION}\ndef main():\n    print(area(int(input())))"
    assert extract_program(f"{code}\nmain()", "area") == code


@pytest.mark.parametrize("fence", ["```", "````"])
def test_a_fence_at_the_margin_of_a_string_is_text(fence):
    code = 'def wrap(s):\n    return f"""```\n{s}\n```"""'
    assert extract_program(f"{fence}python\n{code}\n{fence}\nDone.", "wrap") == code


def test_a_fence_in_a_list_item_is_dedented():
    reply = "1. Write it:\n   ```python\n   def f():\n       return 1\n   ```"
    assert extract_program(reply) == "def f():\n    return 1"


def test_imports_and_helpers_in_other_blocks_come_along():
    blocks = ["import math", "def f(x):\n    return g(x)", "def g(x):\n    return 1", "print(f(1))"]
    reply = "\nand\n".join(f"```python\n{block}\n```" for block in blocks)
    assert extract_program(reply, "f") == "\n\n".join([blocks[0], blocks[2], blocks[1]])


@pytest.mark.parametrize(
    "code",
    [
        'def f():\n    """Use:\n    ```python\n    f()\n    ```\n    """\n    return 1',
        'def f(text):\n    return text.split("```")',
        'def f(text):\n    return text.split("</think>")',
        '"""\nWrite a function.\nIt is easy.\n"""\ndef f():\n    return 1',
        "def f(x)\n    return x +",
        "    return x + 1",
        "f = lambda x: x",
        'def f(x):\n    return f"<code>{x}</code>"',
        "memo = {}\ndef f(x):\n    return memo[x]\nfor i in range(9):\n    memo[i] = i and f(i - 1)",
        "def f(x):\n    return T[x]\ndef fill():\n    T.append(f(0))\nT = [1]\nfill()",
        "import sys\nsys.setrecursionlimit(9999)\ndef f(x):\n    return x\nf = cache(f)\nsys.exit(0)",
        "print(sum(map(int, input().split())))",
    ],
)
def test_code_comes_back_whole(code):
    assert extract_program(code, "f") == code
    assert extract_program(f"```python\n{code}\n```", "f") == code


@pytest.mark.parametrize(
    "reply",
    [
        *("", " \n", "ABSTAIN", "Hello", "42", "I don't know how to import data.", "Answer: yes"),
        *("```python\n```", "```python\n# nothing\n```", "```\nNo idea.\n```", "```python\nABSTAIN\n```"),
        "<think>def f():\n    return 1",
        "return the sum of both",
    ],
)
def test_no_code(reply):
    assert extract_program(reply, "f") is None


@pytest.mark.parametrize(
    "reply",
    [
        *("ABSTAIN", " abstain.\n", "**ABSTAIN**", "`ABSTAIN`", '"ABSTAIN"', "Answer: ABSTAIN", "I abstain."),
        *("```\nABSTAIN\n```", "```python\nABSTAIN\n```", "```python\n# ABSTAIN\n```"),
        "I cannot solve this, so ABSTAIN.",
        "ABSTAIN\n\nThe code looks right to me.",
        "<think>assert f(1) == 2?</think>ABSTAIN",
        "The code\n```python\ndef f():\n    return 1\n```\nis right.\n\nABSTAIN",
    ],
)
def test_abstentions(reply):
    assert abstains(reply)


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "I will not ABSTAIN.",
        "Voters may abstain from voting.",
        "def f():\n    return 1\n# ABSTAIN",
        "# ABSTAIN\ndef f():\n    return 1",
        'def f():\n    return "ABSTAIN"',
        'def f():\n    """\nABSTAIN\n"""',
        'print("ABSTAIN")',
        'assert vote(0) == "ABSTAIN"',
        "I could ABSTAIN, but:\n```python\ndef f():\n    return 1\n```",
        "I could ABSTAIN, but try `assert f(1) == 2`.",
        "<think>ABSTAIN?</think>Hm.",
    ],
)
def test_not_abstentions(reply):
    assert not abstains(reply)


@pytest.mark.parametrize(
    "wrapping",
    [
        *("CODE", "  CODE\n", "CODE  # a bug", "`CODE`", "```CODE```", "```python\nCODE\n```", "CODE\n```"),
        "# It forgets zero.\n# So:\nCODE",
        "The code forgets zero.\n\nCODE\n\nThis fails on it.",
        "Here is my test: CODE",
        "```python\ndef f(x):\n    return x\n```\nis wrong:\n```python\nCODE\n```",
    ],
)
@pytest.mark.parametrize("statement", ["assert f(0) == 1", r'assert run("é\d\n") == "1", "why: so"'])
def test_one_assert(wrapping, statement):
    assert extract_assert(wrapping.replace("CODE", statement)) == statement


def test_an_assert_may_span_lines():
    statement = "assert f([\n1,\n]) == 2"
    assert extract_assert(f"Try this.\n{statement}") == statement


@pytest.mark.parametrize(
    "reply",
    [
        *("", "ABSTAIN", "assert", "assert f(1) ==", "I assert that it is wrong.", "# assert f(1)"),
        "assert f(1) == 1\nassert f(2) == 2",
        "assert f(1) == 1\nAnd also this one.\nassert f(2) == 2",
        "assert f(1); import os",
        "x = 1\nassert f(x)",
        "```python\nassert f(1)\n```\n```python\nassert f(2)\n```",
        "assert " + "(" * 5000,
    ],
)
def test_not_one_assert(reply):
    assert extract_assert(reply) is None


@pytest.mark.parametrize(
    ("reply", "answer", "boxed"),
    [
        (r"\boxed{\frac{1}{2}}.", r"\frac{1}{2}", r"\frac{1}{2}"),
        (r"\boxed{\{1\}}", r"\{1\}", r"\{1\}"),
        (r"$\boxed 8$.", "8", "8"),
        (r"\boxed{1} no, \boxed{", None, None),
        (r"\boxed{}", None, None),
        (r"\boxed{1}, \boxed{2}", "1, 2", "2"),
        ("#### 16\nThat took 3 steps, and the answer is 9 lines long.", "16", None),
        ("#### 16 and that took 3 steps", "16", None),
        ("#### Step 1\nAdd.\n#### 2. Finish\nWe get 7.", "7", None),
        ("### Final Answer\n\n16 eggs, from 3 hens", "16", None),
        ("The answer is:\n\\[\nx + 1\n\\]", "x + 1", None),
        ("<think>It is 7", None, None),
        (":", None, None),
        ("Let me think.", None, None),
        ("The answer is", None, None),
    ],
)
def test_final_answers(reply, answer, boxed):
    assert (extract_answer(reply), extract_boxed(reply)) == (answer, boxed)


@settings(derandomize=True, deadline=None, max_examples=400)
@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join) | st.text())
def test_no_text_raises_or_warns(reply):
    with warnings.catch_warnings(action="error"):
        for extract in EXTRACTORS:
            extract(reply)
        extract_program(reply, "f")


@pytest.mark.parametrize(
    "file", ["mbpp/mbpp.jsonl", "humaneval/HumanEval.jsonl.gz", "apps/train_150.jsonl.gz"]
)
def test_real_programs_survive_extraction(benchmark_data, file):
    def lines(code):
        return [line.strip() for line in code.splitlines() if line.strip() not in ("", "3")]  # a stray "3"

    for task in read_source(str(benchmark_data / file)).tasks:
        for reply in (task.reference, f"Here:\n```python\n{task.reference}\n```\nDone."):
            assert lines(extract_program(reply, task.entry_point)) == lines(task.reference), task.id
