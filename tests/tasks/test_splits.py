import json
import random
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from counterplay.errors import InputError
from counterplay.tasks.settings import TaskSettings
from counterplay.tasks.splits import load_splits


def keep_all(tasks):
    return [None] * len(tasks)


def sums(numbers, **more):
    return [{"prompt": f"What is {n} + 1?", "answer": n + 1, **more} for n in numbers]


def write(path, rows):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def split(source, screen=keep_all, **options):
    return load_splits(TaskSettings(source=source, **options), screen)


def wordings(splits):
    return [[task.text for task in tasks] for tasks in (splits.train, splits.loop, splits.validation)]


@pytest.mark.parametrize(("count", "sizes"), [(1000, [736, 64, 200]), (100, [51, 12, 37]), (3, [1, 1, 1])])
def test_a_small_source_keeps_half_for_training(tmp_path, count, sizes):
    assert list(map(len, wordings(split(write(tmp_path / "a.jsonl", sums(range(count))))))) == sizes


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(st.integers(0, 60), max_size=80), st.integers(0, 100))
def test_sets_are_disjoint_and_blind_to_row_order_and_answer_keys(tmp_path_factory, repeats, seed):
    file, rows = tmp_path_factory.getbasetemp() / "sums.jsonl", sums([*range(60), *repeats])
    before = wordings(split(write(file, rows)))
    train, loop, validation = map(set, before)
    assert len(train | loop | validation) == len(train) + len(loop) + len(validation) >= 60
    rng = random.Random(seed)
    scrambled = [{**row, "answer": rng.randrange(100)} for row in rng.sample(rows, len(rows))]
    assert wordings(split(write(file, scrambled))) == before


def test_a_split_column_is_honoured_and_the_missing_loop_set_comes_from_training(tmp_path):
    rows = sums(range(100), Part="Train") + sums(range(100, 130), Part="test")
    splits = split(write(tmp_path / "a.jsonl", rows), split_column="part", validation_size=20, loop_size=5)
    assert (len(splits.train), len(splits.loop), len(splits.validation)) == (95, 5, 20)
    assert all(int(task.id) >= 100 for task in splits.validation)
    assert all(int(task.id) < 100 for task in splits.train + splits.loop)


@pytest.mark.parametrize(
    ("train", "held_out"),
    [
        ("train", "eval"),
        ("training", "testing"),
        ("train/a", "evaluation/train_times"),
        ("problems", "problems_test"),
        ("train_sft-00000-of-00001", "test_sft-00000-of-00001"),
        ("trainset", "testset"),
        ("train", "exam"),
    ],
)
def test_an_evaluation_file_is_never_trained_on(tmp_path, train, held_out):
    write(tmp_path / f"{train}.jsonl", sums(range(20)))
    write(tmp_path / f"{held_out}.jsonl", sums(range(100, 140)))
    splits = split(str(tmp_path), validation_size=5)
    assert all(int(task.answer) < 100 for task in splits.train + splits.loop)
    assert len(splits.train) > 5


@pytest.mark.parametrize("mark", [lambda name: {"split": name}, lambda name: {"extra_info": {"split": name}}])
def test_rows_that_name_their_split_keep_to_it(tmp_path, mark):
    test = sums(range(100, 140), **mark("test"))
    splits = split(write(tmp_path / "a.jsonl", sums(range(20), **mark("train")) + test), validation_size=5)
    assert all(int(task.answer) < 100 for task in splits.train + splits.loop)
    assert split(write(tmp_path / "lone.jsonl", test)).train


@pytest.mark.parametrize("copies", [sums(range(12)), sums([3]) * 100])
def test_sets_are_sized_by_distinct_problems(tmp_path, copies):
    once = wordings(split(write(tmp_path / "a.jsonl", sums(range(12)))))
    assert wordings(split(write(tmp_path / "a.jsonl", sums(range(12)) + copies))) == once


def test_a_built_in_model_is_shown_a_users_prompts_as_they_are(tmp_path):
    rows = [{"prompt": f"Take x then add {n}", "entry_point": "f", "tests": "assert f(0)"} for n in range(4)]
    settings = TaskSettings(source=write(tmp_path / "a.jsonl", rows))
    shown = wordings(load_splits(settings, keep_all, names_functions=False))
    assert {text for texts in shown for text in texts} == {row["prompt"] for row in rows}


def test_a_bad_split_names_its_line(tmp_path):
    with pytest.raises(InputError, match="line 1: 'trian' names no split; did you mean 'train'"):
        split(write(tmp_path / "a.jsonl", sums([1], part="trian")), split_column="part")


def test_own_held_out_files_are_removed_from_training_beyond_their_size(tmp_path):
    shouted = [{**row, "prompt": row["prompt"].upper() + " \n"} for row in sums(range(40))]
    splits = split(
        write(tmp_path / "a.jsonl", sums(range(100))),
        validation=write(tmp_path / "v.jsonl", shouted),
        loop=write(tmp_path / "l.jsonl", sums(range(35, 50))),
        validation_size=10,
    )
    assert sorted(int(task.id) for task in splits.train) == list(range(50, 100))
    assert sorted(task.answer for task in splits.loop) == [str(n + 1) for n in range(40, 50)]
    assert Counter(each.place for each in splits.skipped) == {"a": 50, "l": 5}


def test_the_screen_sees_a_task_once_and_only_as_many_held_out_tasks_as_it_must(tmp_path):
    seen = Counter()

    def odd_ids_fail(tasks):
        seen.update((task.source, task.id) for task in tasks)
        return ["odd" if int(task.id) % 2 else None for task in tasks]

    validation = write(tmp_path / "v.jsonl", sums(range(1000, 2000)))
    splits = split(
        write(tmp_path / "a.jsonl", sums(range(50))), odd_ids_fail, validation=validation, validation_size=9
    )
    assert set(seen.values()) == {1}
    assert len(seen) < 100
    assert len(splits.validation) == 9
    assert not any(int(task.id) % 2 for task in splits.train + splits.loop + splits.validation)


def test_weights_govern_draws_and_held_out_sets_even_where_files_share_a_name(tmp_path):
    first, second = (
        write(tmp_path / "a/t.jsonl", sums(range(900))),
        write(tmp_path / "b/t.jsonl", sums(range(900, 1800))),
    )
    splits = split([first, {"source": second, "weight": 3}])
    assert Counter(task.source for task in splits.validation) == {"t": 50, "t#2": 150}
    drawn = splits.draw(np.random.default_rng(0), 800)
    assert len(set(drawn)) == 800
    assert set(drawn) <= set(splits.train)
    assert 0.7 < sum(task.source == "t#2" for task in drawn) / 800 < 0.8
    assert drawn == splits.draw(np.random.default_rng(0), 800)


def test_a_draw_repeats_tasks_only_when_it_must(tmp_path):
    splits = split(write(tmp_path / "a.jsonl", sums(range(5))))
    assert sorted(Counter(splits.draw(np.random.default_rng(0), 7)).values()) == [2, 2, 3]


def test_too_few_tasks(tmp_path):
    with pytest.raises(InputError, match="--tasks"):
        split(None)
    with pytest.raises(InputError, match="too few tasks"):
        split(write(tmp_path / "a.jsonl", sums(range(2))))
    with pytest.raises(InputError, match=r"9 were left out.*the prompt is too long"):
        split(
            write(tmp_path / "a.jsonl", sums(range(9))), lambda tasks: ["the prompt is too long"] * len(tasks)
        )


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"columns": {"promt": "q"}}, "did you mean 'prompt'"),
        ({"source": [{"source": "a", "wieght": 2}]}, "did you mean 'weight'"),
        ({"source": [{"source": "a", "weight": 0}]}, "greater than 0"),
    ],
)
def test_bad_settings(table, message):
    with pytest.raises(ValidationError, match=message):
        TaskSettings(**table)


def test_mbpp_plus_as_validation_takes_its_tasks_out_of_mbpp(benchmark_data):
    plus = str(benchmark_data / "mbppplus/MbppPlus.jsonl.gz")
    splits = split(str(benchmark_data / "mbpp/mbpp.jsonl"), validation=plus)
    removed = [
        each for each in splits.skipped if each.place == "mbpp" and "validation task Mbpp/" in each.reason
    ]
    assert sum(int(each.id) > 600 for each in removed) == 108
    assert not {task.origin for task in splits.train + splits.loop} & {
        task.origin for task in splits.validation
    }
