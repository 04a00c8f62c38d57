import json
import sys

import pytest

from counterplay.commands.main import main


@pytest.fixture
def run(monkeypatch, capfd):
    """The exit status, stdout (read as JSON where that was asked for) and stderr."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["counterplay", *map(str, arguments), "--set", "sandbox.workers=1"])
        with pytest.raises(SystemExit) as ending:
            main()
        out, err = capfd.readouterr()
        return ending.value.code, json.loads(out) if out and "--json" in arguments else out, err

    return run


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        text = content if isinstance(content, str) else "".join(json.dumps(row) + "\n" for row in content)
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write
