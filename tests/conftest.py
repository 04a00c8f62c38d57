import gc
import json
import logging
import multiprocessing
import os
import runpy
import shutil
import socket
import subprocess
import sys
import sysconfig
import venv
from hashlib import sha256
from pathlib import Path
from types import SimpleNamespace

import pytest

import counterplay
from counterplay.commands.main import main
from counterplay.runs.folder import RunFolder, read_folder
from counterplay.tasks.generators.pipelines import MISLEARNED, short_pipelines

gc.set_threshold(50_000)  # as the command line does, before the test files import torch
# On some CPUs, importing bitsandbytes would ask the hub for this kernel.
os.environ["LOCAL_KERNELS"] = f"kernels-community/quantization-bitsandbytes={os.devnull}"


def pytest_collection_finish():
    gc.freeze()  # or every full collection would take a second


@pytest.fixture(scope="session", autouse=True)
def _no_waiting_for_the_disk():
    """Only a power cut could tell."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda descriptor: None)
        yield


@pytest.fixture(autouse=True)
def _restore_logging():
    """The command line takes the logger over for good, which would blind `caplog` in later tests."""
    yield
    log = logging.getLogger("counterplay")
    log.handlers, log.propagate = [], True
    log.setLevel(logging.NOTSET)


@pytest.fixture(scope="session")
def benchmark_data():
    folder = os.environ.get("COUNTERPLAY_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set COUNTERPLAY_DATA to the folder of public benchmark files")
    return Path(folder)


@pytest.fixture(scope="session")
def small_tasks(tmp_path_factory):
    """Sixty short tasks, as a user's own file. auditor-tiny is unsure of each, so few groups are flat."""
    short = (task for task in short_pipelines() if task.text.count(" then ") <= 2)
    unsure = [task for task in short if sum(word in MISLEARNED for word in task.text.split()) == 1]
    rows = [
        {
            "id": str(number),
            "prompt": task.text,
            "entry_point": "f",
            "tests": task.tests.source.split("\n"),
            "reference": task.reference,
        }
        for number, task in enumerate(unsure[:60])
    ]
    path = tmp_path_factory.mktemp("tasks") / "small.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.fixture(scope="session")
def small_recipe(small_tasks):
    """auditor-tiny, cut down to a second or so."""
    path = small_tasks.with_name("small.toml")
    path.write_text(
        """
        extends = "auditor-tiny"
        controller.kind = "thompson"
        seed = 100
        tasks = {source = "small.jsonl", loop_size = 8, validation_size = 8}
        schedule = {rounds = 2, steps = 2, groups = 4, group_size = 4}
        sandbox.workers = 1
        evaluation = {loop_samples = 2, validation_samples = 2}

        [auditor]  # without the line that names the function, which this model cannot read
        solver_prompt = "{{ task.splitlines()[0] }}"
        auditor_prompt = "{{ task.splitlines()[0] }}\\n{{ program }}"
        solver_tokens = 12
        auditor_tokens = 14
        planted.measure = false
        """
    )
    return path


@pytest.fixture(scope="session")
def train_small(small_recipe, tmp_path_factory):
    """Trains the small recipe with some settings changed, and gives its folder."""

    def train(settings=None, out=None):
        out = out or tmp_path_factory.mktemp("run")
        counterplay.train(small_recipe, out=out, settings=settings)
        return RunFolder(out)

    return train


@pytest.fixture(scope="session")
def small_run(train_small):
    """A finished run. A test that writes to it takes `copied_run`."""
    return train_small()


PEAKING_GAME = """
from dataclasses import replace
from counterplay.games.auditor.rules import auditor_game
from counterplay.recipes.loading import load_recipe

values = iter([0, 0, 1, 3, 2, 1, 3])  # the first validation, then the loop tasks from round 0
usual = auditor_game(load_recipe("{}").auditor)
metrics = dict(usual.metrics, scripted=lambda totals: totals["scored"] * 0 + next(values, 0))
game = replace(usual, metrics=metrics, objective="scripted")
"""


@pytest.fixture(scope="session")
def peaking_run(train_small, small_recipe):
    """Five rounds whose objective is scripted to peak in the second, with a snapshot every fourth."""
    small_recipe.with_name("peaking.py").write_text(PEAKING_GAME.format(small_recipe))
    game = f"{small_recipe.parent}/peaking.py:game"
    settings = {"schedule.rounds": 5, "logging.snapshot_rounds": 4, "update.learning_rate": 0.01}
    return train_small(settings | {"game": game})


@pytest.fixture
def copied_run(small_run, tmp_path):
    return RunFolder(shutil.copytree(small_run.path, tmp_path / "copy"))


@pytest.fixture(scope="session")
def results():
    """All that must be equal in two runs of one recipe, however they were interrupted."""

    def read(folder):
        files = {
            name: sha256(content).hexdigest()
            for name, content in read_folder(folder.path).items()
            if not name.startswith(("checkpoints/", "config.json", "summary.json"))
        }
        return files | json.loads((folder.path / "summary.json").read_bytes()) | {"cost": None}

    return read


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs the command line in this process. An exception that would be a traceback fails the test."""

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["counterplay", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(status=ended.value.code, out=out, err=err)

    return run


@pytest.fixture
def meeting():
    """An environment in which ranks find each other over loopback."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    place = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    return os.environ | place | {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}


@pytest.fixture(scope="session")
def start_command(tmp_path_factory):
    """Starts the command line in a process of its own, whose output goes to the file `process.log`.

    It is a fork of the server that `compare` uses, and so need not import torch. forked.py has the options.
    """
    context, started = multiprocessing.get_context("forkserver"), []
    context.set_forkserver_preload(["counterplay.commands.preloaded"])
    logs, script = tmp_path_factory.mktemp("logs"), str(Path(__file__).with_name("forked.py"))

    def start(*arguments, environment=None, **job):
        (log := logs / str(len(started))).touch()
        job |= {"arguments": [*map(str, arguments)], "log": log}
        job["environment"] = os.environ | {"CUDA_VISIBLE_DEVICES": ""} | (environment or {})
        started.append(process := context.Process(target=runpy.run_path, args=(script, {"job": job})))
        process.start()
        process.log = log
        return process

    yield start
    for process in started:
        process.kill()


@pytest.fixture
def install(tmp_path_factory):
    """Installs a copy of the checkout from a `wheel` or a `git` URL, and gives its home and environment."""

    def installed(way):
        root, work = Path(__file__).parents[1], tmp_path_factory.mktemp(way)
        source, home = work / "source", work / "venv"
        environment = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "PIP_", "GIT_"))}
        environment |= {"HF_HUB_OFFLINE": "1", "HF_HOME": str(work / "hub"), "PIP_CONFIG_FILE": os.devnull}

        def run(*line, cwd=work):
            ended = subprocess.run(line, cwd=cwd, env=environment, capture_output=True, text=True)
            assert ended.returncode == 0, ended.stderr

        shutil.copytree(root / "src", source / "src", ignore=shutil.ignore_patterns("__pycache__"))
        for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
            shutil.copy(root / name, source)
        # It sees our libraries but not our editable install, since one .pth file does not lead to another.
        venv.create(home, symlinks=True)
        [packages] = home.glob("lib/python*/site-packages")
        (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
        pip = home / "bin/python", "-m", "pip", "--disable-pip-version-check", "--no-cache-dir"
        offline = "--no-index", "--no-deps", "--no-build-isolation"
        if way == "wheel":
            run(*pip, "wheel", *offline, "--wheel-dir", work, source)
            [package] = work.glob("*.whl")
        else:
            git = (
                "git",
                "-c",
                "user.name=test",
                "-c",
                "user.email=test@localhost",
                "-c",
                "commit.gpgsign=false",
            )
            for step in (["init"], ["add", "."], ["commit", "-m", "All"]):
                run(*git, *step, cwd=source)
            package = f"git+{source.as_uri()}"
        run(*pip, "install", *offline, "--ignore-installed", "--no-compile", package)
        shutil.rmtree(source)
        return home, environment

    return installed
