# ruff: noqa: RUF001
import json
import os
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from counterplay.grading.extract import extract_answer
from counterplay.grading.math import MathChecker
from counterplay.grading.math_compare import equivalent
from counterplay.grading.math_reply import final_answer
from counterplay.tasks.sources import read_source

TOWER = "9^{9^{9^{9}}}"


def table(text):
    """Lines of `reply ;; gold`, with ¶ for a line end."""
    rows = (line.split(";;") for line in text.strip().splitlines())
    return [(reply.strip().replace("¶", "\n"), gold.strip()) for reply, gold in rows]


RIGHT = table(r"""
    It costs $12,500. ;; 12500
    3 1/2 ;; 3.5
    40 ;; 40\%
    40% ;; 0.4
    \left[1,\infty\right) ;; [1,\infty)
    6 ft ;; 6
    6 feet ;; 6\text{ ft}
    \boxed{125}, so \boxed{125} ;; 125
    \boxed{1} no, \boxed{2} ;; 2
    Answer: **16** ;; 16
    **Answer:** 16 apples, because 3 are gone ;; 16
    A: 16 ;; 16
    \boxed 8 ;; 8
    <think>\boxed{3}</think>7 ;; 7
    hm, 3</think>7 ;; 7
    <answer>7</answer> and 9 more ;; 7
    The answer is 3 + 4 = 7. ;; 7
    So she has -$5 left ;; -5
    She pays $5 for one and $18.00 in all. ;; 18
    The answer is 2 million. ;; 2,000,000
    The answer is 1 000 000 ;; 1000000
    The final answer is $\frac{1}{2}$. I hope it is correct. ;; 0.5
    Thus the area is \(2\sqrt{3}\) square units. ;; \sqrt{12}
    The answer is x = 5. ;; 5
    The answer is (B). ;; \text{(B)}
    The answer is Evelyn. ;; \text{Evelyn}
    The roots are 9 and 4. ;; 4 and 9
    \boxed{-2} and \boxed{1} ;; 1,-2
    \boxed{x = 1 \text{ or } x = -2} ;; 1,-2
    \boxed{5, -5} ;; \pm 5
    \boxed{1+\sqrt{19}, 1-\sqrt{19}} ;; 1 \pm \sqrt{19}
    \boxed{-2, 1 - \sqrt{5}, 1 + \sqrt{5}} ;; \{1\pm\sqrt{5},-2\}
    \boxed{0.333333} ;; \frac13
    \boxed{1.414214} ;; \sqrt2
    \boxed{6.72 \times 10^{-5}} ;; .0000672
    \boxed{\dfrac{9}{5}} ;; 1\frac{4}{5}
    \boxed{137.5} ;; 137 \frac{1}{2}
    \boxed{32348} ;; \$32,\!348
    \boxed{11{,}111{,}111{,}100} ;; 11,\! 111,\! 111,\! 100
    \boxed{18.9 \text{ dollars}} ;; \$18.90
    \boxed{90} ;; 90^\circ
    \boxed{90°} ;; 90^{\circ}
    \boxed{15 \, \text{cm}^2} ;; 15\mbox{ cm}^2
    \boxed{864 \text{ square inches}} ;; 864 \mbox{ inches}^2
    \boxed{38\frac{4}{7}^\circ} ;; \frac{270}7\text{ degrees}
    \boxed{12\pi \text{ inches per second}} ;; 12\pi
    \boxed{C} ;; \text{(C)}
    \boxed{\textbf{(C)}\ \text{Plane}} ;; \text{(C)}
    \boxed{\text{East}} ;; \text{east}
    \boxed{even} ;; \text{even}
    \boxed{204} ;; 204_5
    \boxed{4210_5} ;; 4210_{5}
    \boxed{5} ;; x=5
    \boxed{2x + 3} ;; y = 2x + 3
    \boxed{2x - y + 3 = 0} ;; y = 2x + 3
    \boxed{[-2, 7]} ;; x \in [-2,7]
    \boxed{-2 \le x \le 7} ;; x \in [-2,7]
    \boxed{x > 5} ;; (5,\infty)
    \boxed{3 < \lambda \leq 4} ;; (3,4]
    \boxed{(2, +\infty)} ;; (2,\infty)
    (-∞, 2) U (3, ∞) ;; (-\infty, 2) \cup (3, \infty)
    \boxed{x < 2 \text{ or } x > 3} ;; (-\infty, 2) \cup (3, \infty)
    \boxed{(1.5, -13)} ;; \left( \frac{3}{2}, -13 \right)
    \boxed{(a, b, c) = (6, 31, -1)} ;; (6,31,-1)
    \boxed{a = 6, b = 31, c = -1} ;; (6,31,-1)
    (3, pi/2) ;; \left( 3, \frac{\pi}{2} \right)
    2*sqrt(113) ;; 2\sqrt{113}
    3√13 ;; 3\sqrt{13}
    x³ + 3x - 6 ;; x^3+3x-6
    x**3 + 3*x - 6 ;; x^3+3x-6
    \boxed{(b+2)(a+5)} ;; (a+5)(b+2)
    \boxed{11(1+\sqrt5)} ;; 11 \sqrt{5} + 11
    \boxed{\frac{1}{\sqrt{3}}} ;; \frac{\sqrt{3}}{3}
    \boxed{7i - 2} ;; -2 + 7i
    \boxed{\frac{\cos x}{\sin x}} ;; \cot x
    \boxed{\cot(x)} ;; \cot x
    \boxed{\frac{9a}{20} + 0.55} ;; \frac{11+9a}{20}
    \boxed{f(x) = 2(k+1)} ;; 2k+2
    \boxed{\frac{20000}{\pi} \approx 6366.2} ;; \frac{20000}{\pi}
    \boxed{\begin{bmatrix} \frac15 \\ -3.6 \end{bmatrix}} ;; \begin{pmatrix} 1/5 \\ -18/5 \end{pmatrix}
    \boxed{\begin{pmatrix}-7\\[4pt]16\\[4pt]5\end{pmatrix}} ;; \begin{pmatrix} -7 \\ 16 \\ 5 \end{pmatrix}
    \boxed{(-7, 16, 5)} ;; \begin{pmatrix} -7 \\ 16 \\ 5 \end{pmatrix}
    \boxed{4.7 \times 10^{33}} ;; 4.7e33
    \boxed{25} ;; 025
    \boxed{\{3, 7, 5\}} ;; 3, 5, 7
    \boxed{\theta = 30^\circ} ;; 30
    \boxed{(12, 102) \cup (2, 12)} ;; (2,12) \cup (12,102)
    \boxed{\frac{\pi}{4}} ;; $0.25\pi$
    2.5 ;; about 2.5
    \boxed{2^{10}} ;; 1024
    \boxed{\binom{5}{2}} ;; 10
    \boxed{4\text{:}30 \text{ p.m.}} ;; \text{4:30 p.m.}
    \boxed{\varnothing} ;; \emptyset
    \boxed{5^{\text{th}}} ;; 5
    So the circle's area is 9π square meters. ;; 9\pi
    That makes the side 5√2 cm long. ;; 5\sqrt{2}
    It fell, so the change is –8 degrees. ;; -8
    The lawn covers 30 m^2. ;; 30
    The lawn covers 30 cm² in all. ;; 30
    It falls at 9.8 m/s^2. ;; 9.8
    The plane is 3x - 2y + z = 4. ;; 3x-2y+z-4=0
    Thus we get x^2 + 2x + 1 as the square. ;; (x+1)^2
    Answer: exp(2) + ln(3) ;; e^2+\ln 3
    The slope is sqrt(3)/2, as we saw. ;; \frac{\sqrt3}{2}
    The point is (3, -4) on the plane. ;; (3,-4)
    So the count is 2^10 in all. ;; 1024
    It is a + b in the end, which makes 2a + b. ;; b+2a
    He earns $15/hour. ;; 15
    Tom's share is 3 * 4 = <<3*4=12>>12 apples a day. ;; 12
    She runs 3 times a week. ;; 3
    Step 3: 15 are left. ;; 15
    After 3 days, 15 are left. ;; 15
    In all there are 42! ;; 42
    Thus m + n = 17. ;; 17
    He slept 3 hours more than Jo. ;; 3
    That leaves 5 minutes - 3 minutes = 2 minutes ;; 2
    She sold 7 DVDs. ;; 7
    It takes 2⅓ cups. ;; \frac73
    Answer: 31¶The answer is less than 100, as expected. ;; 31
    Answer: Yes, it has 3 roots. ;; yes
    Option B is correct. ;; B
    \boxed{1,200 \text{ (total)}} ;; 1200
    \boxed{1\frac12} or \boxed{\frac32} ;; 1.5
    - Total: **$1,250** ✅ ;; 1250
    所以一共有36个苹果。 ;; 36
    第1步得到3，所以结果是１２。 ;; 12
    答案是：3万 ;; 30000
    Итого получается 7 яблок. ;; 7
    الجواب هو ١٢ ;; 12
    정답은 15입니다. ;; 15
    Η απάντηση είναι 9. ;; 9
    Le résultat est 14 élèves. ;; 14
    Answer: 31¶Since 31 + 2 = 33, the answer is correct. ;; 31
    Answer: 31¶So the answer is consistent with the 33 in all. ;; 31
    Answer: 31¶As expected, the answer is odd. ;; 31
    Answer: 31¶No, the answer is 32. ;; 32
    We get 31, so the answer is reasonable. ;; 31
    Answer: Ann¶No, the answer is Bob. ;; Bob
    #### 9¶¶Q: And 2 more?¶A: 11 ;; 9
    Question: What is 4 + 5?¶Answer: 9 ;; 9
    Answer: C) 21 pears ;; C
    Answer: C) 21 pears ;; 21
    Answer: (A) Rome ;; A
    The answer is choice D. ;; D
    So the correct choice is (E). ;; \text{(E)}
    \boxed{10:15} ;; 2:3
    \boxed{2:4:6} ;; 1:2:3
    \boxed{2:3} ;; \frac{2}{3}
    It ends at 04:30 pm. ;; 4:30 \text{ PM}
    \boxed{16:30} ;; 4:30 PM
    \boxed{4 PM} ;; 4
    \boxed{amy} ;; Amy
    \boxed{yx} ;; xy
    \boxed{2, 1} ;; \{1,2\}
    \boxed{\{5\}} ;; 5
    \boxed{y = 2, x = 1} ;; (1,2)
    \boxed{(1,2)} ;; x = 1, y = 2
    \boxed{(3,4), (1,2)} ;; (1,2), (3,4)
    \boxed{x = \pm 2} ;; 2, -2
    \boxed{\frac{1 \pm \sqrt5}{2}} ;; \frac{1-\sqrt5}{2}, \frac{1+\sqrt5}{2}
    \boxed{3 > x + y} ;; x + y < 3
    \boxed{2(3)} ;; 6
    \boxed{(1+i)^2} ;; 2i
    \boxed{\log_2(8)} ;; 3
    \boxed{\sqrt{3+2\sqrt2}} ;; 1+\sqrt2
    \boxed{5 \text{ N}} ;; 5
    \boxed{33\frac13\%} ;; \frac13
    \boxed{+\infty} ;; \infty
    \boxed{1e-3} ;; 0.001
    \boxed{0.3} ;; 0.30000000000000004
""")

WRONG = table(r"""
    25 ;; 2,5
    2.5 ;; 2,5
    9 ;; 4 and 9
    4 or 9 ;; 9
    The answer is 4 or 9. ;; 9
    The answer is 4 or 9. ;; 4
    The answer is not 4. ;; 4
    The answer is 4 apples or 9 apples. ;; 4
    It is one of 3, 4, 5 ;; 5
    \boxed{4}, \boxed{9} ;; 9
    5 ;; \pm 5
    \frac{1}{3^{70}} ;; \frac{1}{3^{71}}
    \frac{\pi}{3^{700}} ;; \frac{\pi}{3^{701}}
    (1, \frac{1}{3^{70}}) ;; (1, \frac{1}{3^{71}})
    \frac{x}{3^{70}} ;; \frac{x}{3^{71}}
    0.0000001 ;; 0.0000002
    (0.0000001, 1) ;; (0.0000002, 1)
    0.0000001 ;; 0
    10^{-9} ;; 0.0
    1000001 ;; 1000000
    2^{1000}+1 ;; 2^{1000}
    0.33 ;; \frac13
    3.14 ;; \pi
    31/2 ;; 3 1/2
    -5 ;; 5
    2t ;; 2
    5 x ;; 5
    3 pi ;; 3
    5i ;; 5
    x + 2c ;; x + 2
    2 million ;; 2
    \boxed{2 \text{ or more}} ;; 2
    6 cm ;; 6 ft
    0.4\% ;; 40\%
    204_6 ;; 204_5
    B ;; \text{(C)}
    \text{seat} ;; \text{east}
    \text{not even} ;; \text{even}
    (4, 2) ;; (2,4)
    [2, 4] ;; (2,4)
    [1,\infty) ;; (1,\infty)
    x \ge 5 ;; (5,\infty)
    (31, 6, -1) ;; (6,31,-1)
    y = 2x - 3 ;; y = 2x + 3
    \boxed{x > 5} ;; 5
    \boxed{x \ne 5} ;; 5
    \boxed{1/0} ;; 1
    \boxed{\frac{1}{0}} ;; \frac{2}{0}
    \boxed{\undefined{ $5$ }} ;; 5
    So the circle's area is 9π square meters. ;; 9
    That makes the side 5√2 cm long. ;; 2
    That makes the side 5√2 cm long. ;; 5
    It fell, so the change is –8 degrees. ;; 8
    The lawn covers 30 m^2. ;; 2
    The lawn covers 30 m^2. ;; 30 m
    The plane is 3x - 2y + z = 4. ;; 4
    So the count is 2^10 in all. ;; 10
    So there are 5! ways. ;; 5
    The result is log(8) here. ;; 8
    The result is the square root of 2. ;; 2
    The result is negative 2. ;; 2
    The answer is less than 7. ;; 7
    The answer is 3 to 5. ;; 3
    The answer is 5 squared. ;; 5
    The answer is 3 hours 20 minutes. ;; 3
    The answer is 6 feet. ;; 6 cm
    We have 5 apples + 3 apples. ;; 3
    The sum is 0.333... in the end. ;; 0.333
    答案是3万 ;; 3
    Answer: 31¶No, the answer is not 31. ;; 31
    Answer: 31¶No, that answer is wrong. ;; 31
    #### 9¶¶Q: And 2 more?¶A: 11 ;; 11
    Answer: B or C ;; B
    Answer: (B), (C) ;; B
    Answer: A lot ;; A
    \boxed{C + 1} ;; C
    \boxed{1:10} ;; 2:20
    \boxed{4:30 AM} ;; 4:30 PM
    \boxed{4:30} ;; \frac{2}{15}
    \boxed{6:2} ;; 3
    \boxed{1:3:2} ;; 1:2:3
    \boxed{3:2} ;; 2:3
    \boxed{0:0} ;; 2:3
    \boxed{Lena} ;; Neal
    \boxed{on} ;; no
    \boxed{2020-01-05} ;; 2020-05-01
    \boxed{3-2} ;; 2-1
    The value is floor(7/2). ;; 3.5
    The answer is half of 10. ;; 10
    Option B is wrong. ;; B
    \boxed{ACB} ;; ABC
    \boxed{Ron, Amy} ;; May, Ron
    \boxed{(3,4)} ;; \{3,4\}
    \boxed{\{3,4\}} ;; (3,4)
    \boxed{(3,4)} ;; 3, 4
    \boxed{\{1,2,3\}} ;; (1,2,3)
    \boxed{\{\emptyset\}} ;; \emptyset
    \boxed{1, 1, 2} ;; 1, 2, 2
    \boxed{y = 5} ;; x = 5
    \boxed{x + y > 3} ;; x + y < 3
    \boxed{x^2 = 4} ;; 4
    \boxed{5} ;; x + y = 5
    \boxed{2(3)} ;; 5
    \boxed{2 3} ;; 5
    \boxed{3r^2} ;; 3R^2
    \boxed{|x|} ;; x
    \boxed{1.0000001} ;; 1
    \boxed{\pi + 10^{-80}} ;; \pi
    \boxed{5 \text{ km north}} ;; 5 \text{ km south}
""")


@pytest.fixture(scope="module")
def checker():
    with MathChecker() as started:
        yield started


def passes(checker, reply, gold):
    return checker.check([(extract_answer(reply) or "", gold)])[0].passed


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(("reply", "gold"), RIGHT)
def test_right(checker, reply, gold):
    assert passes(checker, reply, gold) is True


@pytest.mark.parametrize(("reply", "gold"), WRONG)
def test_wrong(checker, reply, gold):
    assert passes(checker, reply, gold) is False


@pytest.mark.parametrize("gold", ["", "  ", r"\frac{1}{", "???", "N/A"])
def test_a_bad_key_is_not_the_samples_fault(checker, gold):
    assert checker.check([(gold or "1", gold)])[0].passed is None


def test_a_box_that_answers_an_invented_next_question_does_not_count():
    assert final_answer("So \\boxed{9}.\n\nProblem: Add 2.\nSolution: \\boxed{11}") == "9"


PIECES = [*"()[]{},:=<>$%^_/. 01x", "\\{", "\\}", "\\pm ", " or ", " pm", "B) ", "Answer: ", "万", "٣", "\n"]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(*[st.lists(st.sampled_from(PIECES), max_size=12).map("".join)] * 2)
def test_any_text_gets_a_verdict(reply, key):
    assert equivalent(final_answer(reply) or reply, key, prove=lambda *_: False) in (True, False)


def test_a_long_answer_is_refused_unread(checker):
    assert checker.check([("1+" * 5000 + "1", "5001")])[0].status == "too_long"


def test_a_model_cannot_run_code_through_the_parser(checker, tmp_path):
    code = f"__import__('pathlib').Path('{tmp_path}/ran').touch()"
    checker.check([(shape % code, "1") for shape in ("%s", r"\text{%s}", "x_{%s}", r"\operatorname{%s}(1)")])
    assert not (tmp_path / "ran").exists()


def test_a_tower_of_powers_is_stopped_from_a_thread_and_the_next_answer_is_unaffected():
    with MathChecker(cpu_seconds=0.5) as checker:
        with ThreadPoolExecutor(1) as thread:
            tower, after = thread.submit(checker.check, [(TOWER, "1"), ("x+x", "2x")]).result()
        assert (tower.passed, after.passed) == (False, True)
        assert tower.status in ("timeout", "memory_limit")
        assert checker.check([("y+y", "2y")])[0].passed  # the worker outlives the thread that started it


def test_plain_numbers_start_no_process():
    before = psutil.Process().children()
    with MathChecker() as checker:
        assert [v.passed for v in checker.check([("$1,200", "1200"), ("1/2", "0.6")])] == [True, False]
        assert psutil.Process().children() == before


@pytest.mark.slow
def test_a_killed_worker_is_replaced_and_closing_leaves_no_process():
    before = set(psutil.Process().children(recursive=True))
    with MathChecker() as checker:
        checker.check([("x+x", "2x")])
        for process in set(psutil.Process().children(recursive=True)) - before:
            process.kill()
        assert checker.check([("y+y", "2y")])[0].passed
        workers = set(psutil.Process().children(recursive=True)) - before
    assert workers
    assert eventually(lambda: all(map(is_gone, workers)))


@pytest.mark.slow
def test_the_worker_ignores_ctrl_c_and_ends_after_its_parent():
    script = f"""
import signal
from counterplay.grading.math import MathChecker
signal.signal(signal.SIGINT, lambda *_: None)
checker = MathChecker(cpu_seconds=2)
print(checker.check([("x+x", "2x")])[0].passed, flush=True)
input()
print(checker.check([("y+y", "2y")])[0].passed, flush=True)
checker.check([("{TOWER}", "1")])
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-c", script], **pipes, bufsize=0, start_new_session=True
    ) as parent:
        try:
            assert parent.stdout.readline() == b"True\n"
            workers = psutil.Process(parent.pid).children(recursive=True)
            os.killpg(parent.pid, signal.SIGINT)
            parent.stdin.write(b"\n")
            assert parent.stdout.readline() == b"True\n"
            assert psutil.Process(parent.pid).children(recursive=True) == workers
        finally:
            parent.kill()
    assert eventually(lambda: all(map(is_gone, workers)))


@settings(derandomize=True, deadline=None)
@given(st.fractions(max_denominator=1000), st.fractions(max_denominator=1000))
def test_fractions_agree_exactly_when_they_are_equal(a, b):
    typeset = rf"\frac{{{a.numerator * 3}}}{{{a.denominator * 3}}}"
    assert equivalent(typeset, str(a), prove=None) is True
    assert equivalent(typeset, str(b), prove=None) is (a == b)


@settings(derandomize=True, deadline=None)
@given(st.integers(0, 10**15), st.sampled_from(["{:,}", "${:,}.00", r"\${}", "{} miles", r"{}\text{{ kg}}"]))
def test_dressed_integers(number, dress):
    assert equivalent(dress.format(number), str(number), prove=None) is True
    assert equivalent(dress.format(number + 1), str(number), prove=None) is False


def respellings(key):
    yield key.replace(" ", "") if not re.search(r"\\[a-z]+ [a-z]|\\ ", key) else key
    yield key.replace(r"\frac", r"\dfrac").replace(r"\left", "").replace(r"\right", "")
    yield re.sub(
        r"\\d?frac\{(\d+)\}\{(\d+)\}$", lambda m: rf"\frac{{{2 * int(m[1])}}}{{{2 * int(m[2])}}}", key
    )
    yield re.sub(r"^(\d+) ?\\sqrt\{?(\d+)\}?$", lambda m: rf"\sqrt{{{int(m[1]) ** 2 * int(m[2])}}}", key)
    yield re.sub(r"\^\\circ|\\\$|,\\! ?|(?<=.)\\(text|mbox)\{.*", "", key)
    yield rf"\displaystyle {key}."
    if fraction := re.fullmatch(r"(-?)\\frac\{(\d+)\}\{(\d+)\}", key):
        yield f"{fraction[1]}{fraction[2]}/{fraction[3]}"
        yield f"{fraction[1]}{float(Fraction(int(fraction[2]), int(fraction[3]))):.10f}"
    if re.fullmatch(r"-?\d+", key):
        yield f"x = {key}"


def near_misses(key):
    for number in re.finditer(r"(?<!\}\^)\d+", key):
        yield f"{key[: number.start()]}{int(number[0]) + 1}{key[number.end() :]}"
    if "-" in key:
        yield key.replace("-", "+", 1)
    if key.endswith("]"):
        yield key[:-1] + ")"


@pytest.mark.slow
def test_math500(checker, benchmark_data):
    file = benchmark_data / "math500/test.jsonl"
    keys = [task.answer for task in read_source(str(file)).tasks]
    solutions = [json.loads(line)["solution"] for line in file.read_text().splitlines()]
    right = [*zip(solutions, keys, strict=True)]
    right += [(rf"\boxed{{{other}}}", key) for key in keys for other in set(respellings(key)) - {key}]
    wrong = [(rf"\boxed{{{other}}}", key) for key in keys for other in near_misses(key)]
    print(f"{len(solutions)} solutions, {len(right) - len(solutions)} respellings, {len(wrong)} near misses")
    assert [(reply[-80:], key) for reply, key in right if not passes(checker, reply, key)] == []
    assert [(reply, key) for reply, key in wrong if passes(checker, reply, key) is not False] == []
