import ast

import pytest

from counterplay.grading.mutation import mutations
from counterplay.tasks.sources import read_source


def mutants(program, kind):
    return {each.apply(program) for each in mutations(program) if each.kind == kind}


@pytest.mark.parametrize(
    ("program", "kind", "expected"),
    [
        ("y = 'é' * ( 3 )  # 7", "constant", {"y = 'é' * ( 2 )  # 7", "y = 'é' * ( 4 )  # 7"}),
        ("y = 0\r\nz = True", "constant", {"y = 1\r\nz = True", "y = 0\r\nz = False"}),
        ("y = (a)//(b)", "operator", {"y = (a)*(b)"}),
        ("y += a", "operator", {"y -= a"}),
        ("y = a and b", "operator", {"y = a or b"}),
        ("y = (a # +\n - b)", "operator", set()),
        ("y = f'{a + 1}'", "operator", set()),
        ("y = a <= b", "comparison", {"y = a < b"}),
        ("y = a not in b", "comparison", set()),
        ("y = min( a ).upper()", "function", {"y = max( a ).upper()", "y = min( a ).lower()"}),
        ("def f(a, b): return b", "variable", {"def f(a, b): return a"}),
        ("def f(a): return a", "variable", set()),
        ("def f(:", "constant", set()),
        ("y = 1 + '\ud800'", "constant", set()),
    ],
)
def test_one_token_changes_and_the_layout_stays(program, kind, expected):
    assert mutants(program, kind) == expected


def test_mutants_of_real_programs_are_other_python(benchmark_data):
    programs = [
        task.reference for task in read_source(str(benchmark_data / "mbpp/sanitized-mbpp.json")).tasks
    ]
    assert sum(bool(mutations(program)) for program in programs) > 0.8 * len(programs)
    for program in programs[:60]:
        for change in mutations(program):
            mutant = change.apply(program)
            assert ast.dump(ast.parse(mutant)) != ast.dump(ast.parse(program))
