import csv
import gzip
import io
import json
import tracemalloc

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import ipc, parquet

from counterplay.errors import InputError
from counterplay.tasks import limits
from counterplay.tasks.files import read_rows
from counterplay.tasks.samples import read_samples
from counterplay.tasks.settings import TaskSettings
from counterplay.tasks.sources import read_source, stream_source

ROWS = [
    {
        "id": "f",
        "prompt": 'Write add, "naïvely";\nthanks',
        "entry_point": "add",
        "tests": ["assert add(1, 2)"],
    },
    {"id": "p", "prompt": "Echo.", "tests": [{"input": "1\n", "output": "1\n"}], "reference": "print(1)"},
    {"id": "m", "prompt": [{"role": "user", "content": "Half of 5?"}], "answer": "2.5"},
    {"id": "o", "prompt": "Write a poem.", "rubric": "It rhymes"},
    {"id": "bare", "prompt": "Say hello."},
]
COLUMNS = list(dict.fromkeys(name for row in ROWS for name in row))
FLAT = [{c: json.dumps(v) if isinstance(v := row.get(c), list) else v for c in COLUMNS} for row in ROWS]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def delimited(separator=",", rows=FLAT):
    out = io.StringIO()
    csv.writer(out, delimiter=separator, lineterminator="\n").writerows(
        [rows[0], *(r.values() for r in rows)]
    )
    return out.getvalue()


def columnar(open_writer, rows=FLAT):
    table, out = pa.Table.from_pylist(rows), io.BytesIO()
    with open_writer(out, table.schema) as writer:
        writer.write_table(table)
    return out.getvalue()


SAVED_AS = {
    "list": json.dumps(ROWS, indent=2),
    "under a key": json.dumps({"version": 1, "tasks": ROWS}),
    "by id": json.dumps({row["id"]: {k: v for k, v in row.items() if k != "id"} for row in ROWS}),
    "by column": json.dumps({c: {str(i): row.get(c) for i, row in enumerate(ROWS)} for c in COLUMNS}),
    "indented objects": "\n".join(json.dumps(row, indent=1) for row in ROWS),
    "comments and blanks": "# mine\n\n" + LINES.replace("}\n", "}\n\n") + "// end",
    "fenced": f"```json\n{LINES}```",
    "capitals": LINES.replace('"prompt"', '"Prompt "').replace("entry_point", "entryPoint"),
    "csv": delimited(),
    "tsv": delimited("\t"),
    "semicolons": delimited(";"),
    "decimal comma": delimited(";").replace("2.5", "2,5"),
    "pipes": delimited("|"),
    "python lists": delimited(rows=[{c: row.get(c) for c in COLUMNS} for row in ROWS]),
    "title and empty rows": "My tasks, 2026\n,,\n\n"
    + delimited().replace("id,prompt", "ID, Prompt")
    + ",,,\n\n",
    "parquet": columnar(parquet.ParquetWriter),
    "arrow stream": columnar(ipc.new_stream),
    "arrow file": columnar(ipc.new_file),
}


@pytest.fixture
def read(tmp_path):
    def read(content, name="tasks", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_source(str(tmp_path / name), TaskSettings(**options))

    return read


def test_the_kind_is_decided_row_by_row(read):
    assert [task.kind for task in read(LINES).tasks] == ["function", "program", "math", "open", "open"]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("form", SAVED_AS)
def test_every_type_of_file_gives_the_same_tasks_whatever_its_name(read, form, pack):
    content = SAVED_AS[form]
    assert read(pack(content if isinstance(content, bytes) else content.encode())) == read(LINES)


@pytest.mark.parametrize("content", [LINES, delimited()], ids=["jsonl", "csv"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_encodings_and_line_ends(read, content, encoding, line_end):
    assert read(content.replace("\n", line_end).encode(encoding)) == read(LINES)


def test_parquet_with_nested_columns(read):
    assert read(columnar(parquet.ParquetWriter, ROWS[1:2])).tasks == read(LINES).tasks[1:2]


def test_a_column_with_decimal_commas_has_points_between_thousands(read):
    assert [t.answer for t in read("prompt;answer\na;2,5\nb;12.500\nc;1, 2\n").tasks] == [
        "2.5",
        "12500",
        "1, 2",
    ]
    assert [t.answer for t in read("prompt;answer\na;2.5\nb;12,500\n").tasks] == ["2.5", "12,500"]


@pytest.mark.parametrize(
    "prompts",
    [['"To be is how it opens', "Plain.", 'It is 5"'], ['"Hi," she said.', "Plain."], ["Plain.", '"Open']],
)
@pytest.mark.parametrize("line", ["{}\t1\n", "1\t{}\n"])
def test_in_a_tsv_with_no_quoting_a_quote_is_text(read, prompts, line):
    content = line.replace("1", "answer").format("prompt") + "".join(map(line.format, prompts))
    assert [task.text for task in read(content).tasks] == prompts


@pytest.mark.parametrize(
    "content", ["task_id,completion\na,    return x\n", 'task_id, completion\na, "    return x"\n']
)
def test_a_completion_in_a_table_keeps_its_indent(tmp_path, content):
    (tmp_path / "samples.csv").write_text(content)
    assert [each.text for each in read_samples(tmp_path / "samples.csv")] == ["    return x"]


def test_a_quoted_cell_of_a_tsv_may_hold_lines_that_are_indented_with_tabs(read):
    code = "def f():\n\treturn 1"
    assert [task.text for task in read(delimited("\t", [{"id": "a", "prompt": code}])).tasks] == [code]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("test_slug.py", "import slug\nassert slug.of('a, b') == 'a-b'\n", "Python code.*under 'tests'"),
        ("notes.md", "# Tasks\nOne, two, three\n", "no line of it is the header"),
        ("tasks.yaml", "- prompt: Sum, please\n  answer: 2\n", "no line of it is the header"),
    ],
)
def test_text_that_is_no_table_is_called_what_it_is(read, name, content, message):
    with pytest.raises(InputError, match=message):
        read(content, name)


def test_a_row_that_is_repeated_with_its_id_is_one_task(read):
    assert read(LINES + LINES) == read(LINES)


def test_a_nested_column_can_be_mapped(read):
    row = json.dumps({"turns": [{"Text": "1+1?"}], "meta": json.dumps({"gold": 2})})
    columns = {"prompt": "turns.0.text", "answer": "meta.gold"}
    (task,) = read(row, columns=columns).tasks
    assert (task.text, task.answer) == ("1+1?", "2")
    with pytest.raises(InputError, match=r"no column 'meta\.glod'"):
        read(row, columns=columns | {"answer": "meta.glod"})


def test_a_column_that_may_be_the_answer_never_leaves_an_open_task_in_silence(read, caplog):
    table = "id,question,Correct Answer\na,1+1?,2\n"
    assert "'correct_answer' was not understood" in read(table).skipped[0].reason
    for options in ({"columns": {"answer": ""}}, {"grader": "mine.py:grade"}):
        assert read(table, **options).tasks[0].fields == {"correct_answer": "2"}
    assert not caplog.text
    assert read(table.replace("Correct Answer", "Lösung")).tasks[0].kind == "open"
    assert "'lösung' are not used" in caplog.text


def test_columns_can_be_mapped(read):
    columns = {"prompt": "Frage", "answer": "gold answer"}
    (task,) = read("Title\nFrage,Gold Answer,answer\n1+1?,2,old\n", columns=columns).tasks
    assert (task.id, task.text, task.answer) == ("0", "1+1?", "2")
    with pytest.raises(InputError, match="no column 'gold_answer'; found 'frage', 'gold'"):
        read("Frage,Gold\n1+1?,2\n", columns=columns)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (LINES + '\n{"id": 1,, }\n', "line 7: not valid JSON"),
        (LINES + '{"id": "x\n' + LINES, "line 6: not valid JSON"),
        (LINES + '{"prompt": "cut sh', "line 6: not valid JSON"),
        (r'{"prompt": "\sqrt{2}?"}', "Double each backslash"),
        (json.dumps(ROWS, indent=1).replace('"Echo."', "Echo"), "line 10: not valid JSON .* on line 12"),
        (LINES + "7\n", "line 6: a row must be an object"),
        (LINES + LINES.replace("Write", "Code"), "line 6: the id 'f' is already that of .*line 1"),
        (json.dumps(ROWS)[:-1], "the list is never closed"),
        ('{"prompt": "a", "Prompt": "b"}', "two columns are named 'prompt'"),
        ("prompt,prompt\na,b\n", "line 1: two columns are named 'prompt'"),
        ('prompt,answer\n"a\nb",1\nc,d,2\n', "line 4: 3 cells, but the header has 2"),
        ('prompt,answer\n"open,1\nb,2\n', "line 2: a quoted cell is malformed"),
        ("prompt;answer\na;12.500\n", "line 2: '12.500' can be read in two ways"),
        ("prompt\tanswer\na\t12,500\nb\t2,5\n", "line 3: '2,5' can be read in two ways"),
        ("q,a\n1+1?,2\n", "no column holds the prompt; found 'q', 'a'.*tasks.columns.prompt"),
        ("", "no rows"),
        ("prompt,answer\n", "no rows"),
        (b"prompt\n" + "Сколько будет".encode("cp1251"), "Save it as UTF-8"),
        (gzip.compress(LINES.encode())[:-20], "damaged or cut short"),
        (SAVED_AS["parquet"][:-20], "damaged or cut short"),
        (b"PK\x03\x04 and so on", "a spreadsheet"),
        (b"\x7fELF\x02\x01\x00\x00", "binary data"),
        ("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ('{"prompt": ' + "[" * 101 + "]" * 101 + "}", "line 1: nested more than 100"),
        ('{"prompt": ' + "[" * 10**6, "line 1: nested more than 100"),
        ('{"answer": ' + "9" * 10**6 + "}", "line 1: a number has more than 100,000 digits"),
    ],
    ids=lambda value: repr(value)[-30:],
)
def test_a_bad_file_is_refused_with_its_name_and_the_place(read, content, message):
    with pytest.raises(InputError, match=f"(?s)tasks.*{message}"):
        read(content)


@pytest.mark.parametrize(
    "content",
    [
        '{"prompt": "' + "x" * 5000 + '"}',
        "prompt\n" + "x" * 5000,
        columnar(ipc.new_file, [{"prompt": "x" * 5000}]),
    ],
    ids=["json", "csv", "arrow"],
)
def test_a_row_over_the_limit_is_refused(read, monkeypatch, content):
    monkeypatch.setattr(limits, "MAX_ROW_CHARS", 1000)
    with pytest.raises(InputError, match="longer than 1,000"):
        read(content)


@pytest.mark.parametrize("as_list", [False, True])
def test_a_large_file_is_streamed(tmp_path, as_list):
    rows = [json.dumps({"prompt": "x" * 100_000})] * 100
    between = ",\n"
    (tmp_path / "large.json").write_text(f"[{between.join(rows)}]" if as_list else "\n".join(rows))
    tracemalloc.start()
    try:
        assert sum(1 for _ in stream_source(str(tmp_path / "large.json"))) == 100
        assert tracemalloc.get_traced_memory()[1] < 3_000_000
    finally:
        tracemalloc.stop()


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.sampled_from([LINES, delimited(), SAVED_AS["list"]]), st.integers(0, 400), st.binary(max_size=4))
def test_a_damaged_file_is_read_or_refused_and_never_crashes(tmp_path_factory, content, at, damage):
    file = tmp_path_factory.getbasetemp() / "damaged"
    file.write_bytes(content.encode()[:at] + damage + content.encode()[at + 2 :])
    try:
        reading = read_source(str(file))
    except InputError as error:
        assert "damaged" in str(error)
    else:
        assert len(reading.tasks) + len(reading.skipped) == len(list(read_rows(file, COLUMNS)))
