import pytest

from counterplay.grading.choices import check_choice, read_choice
from counterplay.tasks.record import Task

CITIES = ("Rome", "St. Louis", "A small town", "Oslo")
NUMBERS = ("10", "3", "1", "$\\frac{1}{2}$")


@pytest.mark.parametrize(
    ("reply", "letter"),
    [
        *((reply, "B") for reply in ("B", "b", "(B)", "B.", "**B**", "B) St. Louis", "B. St. Louis")),
        *((f"Answer: {said}", "B") for said in ("B", "(b)", "B) St. Louis", "st. louis", "**B. St. Louis**")),
        *((f"\\boxed{{{said}}}", "B") for said in ("B", "\\text{(B)}", "\\textbf{(B) } St. Louis")),
        ("The answer is option B, because A is in Italy.", "B"),
        ("The correct option is B.", "B"),
        ("The answer is clearly Oslo, since it is cold.", "D"),
        ("The answer is A small town.", "C"),
        ("The answer is A because it is old.", "A"),
        ("A: too old\nB: too far\nSo D is correct.", "D"),
        ("I would choose (D).", "D"),
        ("<answer>D</answer>", "D"),
        ("答案是D。", "D"),
        ("D\n\nIt is the only cold one.", "D"),
        ("Answer: A\nWait, no. The answer is D.", "D"),
        ("Answer: D\nSo the answer is northern.", "D"),
        ("Answer: D\n\nQuestion: And the oldest?\nAnswer: A", "D"),
        *(
            (f"Answer: {said}", None)
            for said in ("A or B", "A, B", "(A) and (B)", "E", "not A", "1", "A lot")
        ),
        ("Answer: A) Oslo", None),
        ("Answer: A\nNo, the answer is B or C.", None),
        ("\\boxed{A}, \\boxed{B}", None),
        ("\\boxed{A} no, \\boxed{", None),
        ("A. Rome\nB. St. Louis\nC. A small town\nD. Oslo", None),
        ("Either A or B is correct.", None),
        ("B is wrong.", None),
        ("I do not know.", None),
        ("", None),
    ],
)
def test_the_option_that_a_reply_picks(reply, letter):
    assert read_choice(reply, CITIES) == letter


@pytest.mark.parametrize(
    ("said", "letter"), [("1", "C"), ("2", None), ("\\frac{1}{2}", "D"), ("1 or 3", None)]
)
def test_a_number_is_an_options_text_and_never_its_index(said, letter):
    assert read_choice(f"Answer: {said}", NUMBERS) == letter


def test_a_letter_is_a_label_before_it_is_an_options_text():
    assert read_choice("Answer: A", ("B", "A", "AB")) == "A"
    assert read_choice("Answer: AB", ("B", "A", "AB")) == "C"


def test_verdicts():
    task = Task("t", "choice", (), choices=CITIES, answer="D")
    statuses = [check_choice(task, answer).status for answer in ("D", "Oslo", "A", "3")]
    assert statuses == ["passed", "passed", "wrong_answer", "no_answer"]
