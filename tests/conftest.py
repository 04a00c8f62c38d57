import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def benchmark_data():
    folder = os.environ.get("COUNTERPLAY_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set COUNTERPLAY_DATA to the folder of public benchmark files")
    return Path(folder)
