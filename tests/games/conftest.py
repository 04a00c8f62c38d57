"""Scripted replies, settled by the real sandbox."""

import pytest

from counterplay.core.sampling import Codec, Completion
from counterplay.grading.grader import Grader
from counterplay.rollout.lockstep import Lockstep
from counterplay.sandbox.settings import SandboxSettings

CUT = "<cut>"


class Actors(Codec):
    """A sampler and a codec in one. Each role gives its lines in turn."""

    def __init__(self, base=(), **lines):
        self.base = base
        self.lines = {role: iter(own) for role, own in lines.items()}

    def sample(self, requests, on_done=None):
        texts = [next(self.lines[request.adapter]) for request in requests]
        return [
            Completion(self.encode(text.removesuffix(CUT)), (), False)
            if text.endswith(CUT)
            else Completion((*self.encode(text), 0), (), True)
            for text in texts
        ]

    def consult(self, requests):
        """The base model's lines are a list, which every consultation reads from the start."""
        return [
            Completion((*self.encode(text), 0), (), True) for text, _ in zip(self.base, requests, strict=True)
        ]

    def appraise(self, adapter, replies):
        return [next(self.lines["gains"]) for _ in replies]

    def likelihoods(self, replies):
        return [next(self.lines["likelihoods"]) for _ in replies]

    def reply(self, text):
        return (*self.encode(text), 0)

    def prompt(self, messages):
        return self.encode("\n".join(message.content for message in messages))

    def encode(self, text):
        return tuple(text.encode())

    def decode(self, ids):
        return bytes(ids).decode()


@pytest.fixture(scope="module")
def grader():
    with Grader(SandboxSettings(workers=1, cpu_seconds=0.5)) as grader:
        yield grader


@pytest.fixture(scope="module")
def scripted(grader):
    """A runner whose roles say these lines."""

    def runner(game, notes=None, **lines):
        actors = Actors(**lines)
        return Lockstep(actors, actors, grader, game.roles, notes or {})

    return runner
