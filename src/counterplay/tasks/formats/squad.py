"""SQuAD and its kin, such as XQuAD: questions on a passage, which stays in the column `context`."""

from collections.abc import Iterable, Iterator
from typing import Any

from counterplay.seeds import derive
from counterplay.tasks.files import Fields, Row

_SETS = ("train",) * 13 + ("loop",) * 3 + ("validation",) * 4


def with_questions(rows: Iterable[Row]) -> Iterator[Row]:
    """SQuAD and XQuAD, nested or as the hub's rows. The passage is in `context`, and the first answer is the
    key.

    A hash of the passage sends about 65% of the questions to training, 15% to the loop tasks and 20% to
    validation, so that no passage is in two sets.
    """
    for row in rows:
        questions = [
            {**question, "context": paragraph.get("context")}
            for article in _objects(row.fields.get("data"))
            for paragraph in _objects(article.get("paragraphs"))
            for question in _objects(paragraph.get("qas"))
        ]
        for number, fields in enumerate(questions, 1):
            yield Row(_answered(fields), f"{row.place}, question {number}")
        if not questions:
            yield Row(_answered(row.fields), row.place, row.names)


def _answered(fields: Fields) -> Fields:
    answers, passage = fields.get("answers"), fields.get("context")
    if not ("question" in fields and isinstance(passage, str) and isinstance(answers, dict | list)):
        return fields
    texts = answers.get("text") if isinstance(answers, dict) else [a.get("text") for a in _objects(answers)]
    if not isinstance(texts, list) or (answers and not texts and isinstance(answers, list)):
        return fields
    return {"answer": texts[0] if texts else "", "split": _SETS[derive(passage) % len(_SETS)], **fields}


def _objects(value: Any) -> list[dict[str, Any]]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []
