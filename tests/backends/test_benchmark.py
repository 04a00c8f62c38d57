import json
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "step.py"


@pytest.mark.slow
@pytest.mark.exhaustive
def test_both_sides_of_the_step_benchmark_generate_the_same_number_of_tokens():
    pytest.importorskip("trl")
    command = [
        sys.executable,
        SCRIPT,
        "--json",
        "--model",
        "auditor-tiny",
        "--reply-tokens",
        "20",
        "--steps",
        "1",
    ]
    result = json.loads(subprocess.run(command, capture_output=True, check=True, text=True).stdout)
    assert result["counterplay"]["tokens"] == result["trl"]["tokens"] == 4 * 8 * 20
    assert {"speedup", "memory_ratio"} <= result.keys()
