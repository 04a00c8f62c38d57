"""An environment for verifiers, which finds it in the package `counterplay_env`: one reply to one task."""

import asyncio
from functools import cache
from typing import Any, ClassVar, Literal

import verifiers.v1 as vf
from openai import AsyncOpenAI
from verifiers.v1.dialects.chat import message_to_wire
from verifiers.v1.envs.single_agent import SingleAgentEnv, SingleAgentEnvConfig

from counterplay.errors import InputError
from counterplay.interop.rewards import Options
from counterplay.tasks.record import Task
from counterplay.tasks.sources import read_source
from counterplay.tasks.splits import load_splits


class RewardConfig(vf.TaskConfig):
    recipe: str | None = None
    """A recipe or a run folder, whose game the reply opens. Unset, a pass is paid 1 and all else 0."""
    profile: str | None = None
    """The profile that prices the game's outcome."""
    server: str | None = None
    """An OpenAI-compatible server for the game's other players."""
    settings: dict[str, Any] = {}  # noqa: RUF012  (pydantic copies it)
    """Changes to the recipe, or to its `sandbox` and `tasks` keys if there is none."""

    @property
    def options(self) -> Options:
        return Options.of(self.recipe, self.profile, self.server, self.settings)


class SourceConfig(vf.TasksetConfig):
    source: str = ""
    """A file, a folder, a short name such as `mbpp`, or a hub id. Every worker reads it."""
    split: Literal["train", "loop", "validation"] | None = None
    """One of the source's three disjoint sets. Unset, all its tasks."""
    task: RewardConfig = RewardConfig()


class TaskReference(vf.TaskData):
    """Names its task by source and id, so that no hidden test is written into a trace."""

    source: str


class GradedTask(vf.Task[TaskReference, vf.State, RewardConfig]):
    @vf.reward
    async def counterplay(self, trace: vf.Trace) -> float:
        def score() -> float:
            task = _tasks(self.data.source, self.config.options)[self.data.id]
            return self.config.options.referee.rewards([task], [trace.last_reply])[0]  # type: ignore[no-any-return]

        return await asyncio.to_thread(score)


class SourceTaskset(vf.Taskset[GradedTask, SourceConfig]):
    def load(self) -> list[GradedTask]:
        source, options = self.config.source, self.config.task.options
        if not source:
            raise InputError("name the tasks, as in --env.taskset.source mbpp.")
        tasks, referee = list(_tasks(source, options).values()), options.referee
        if self.config.split:
            settings = referee.tasks.model_copy(update={"source": source, "loop": None, "validation": None})
            tasks = getattr(load_splits(settings, lambda tasks: [None] * len(tasks)), self.config.split)
        loaded = []
        for task in tasks:
            referee.admit(task)
            messages = referee.players.game.opening(task) if referee.players else task.prompt
            prompt = [{"role": message.role, "content": message.content} for message in messages]
            loaded.append(
                GradedTask(TaskReference(id=task.id, source=source, prompt=prompt), self.config.task)
            )
        return loaded


@cache
def _tasks(source: str, options: Options) -> dict[str, Task]:
    return {task.id: task for task in read_source(source, options.referee.tasks).tasks}


class OneReply(vf.Harness[vf.HarnessConfig]):
    """The default harness would give the model a shell, from which it could read the tests."""

    APPENDS_SYSTEM_PROMPT: ClassVar[bool] = True
    EXECUTES_CODE: ClassVar[bool] = False
    NEEDS_CONTAINER: ClassVar[bool] = False

    async def launch(
        self, ctx: Any, trace: Any, runtime: Any, endpoint: str, secret: str, mcp_urls: Any, data: Any
    ) -> vf.ProgramResult:
        system = [vf.SystemMessage(content=data.system_prompt)] if data.system_prompt else []
        messages = [message_to_wire(message) for message in (*system, *data.prompt)]
        # verifiers retries and times a rollout itself.
        async with AsyncOpenAI(base_url=endpoint, api_key=secret, timeout=None, max_retries=0) as client:
            await client.chat.completions.create(model=ctx.model, messages=messages)
        return vf.ProgramResult(0, "", "")


class LocalConfig(SingleAgentEnvConfig):
    agent: vf.AgentConfig = vf.AgentConfig(runtime=vf.SubprocessConfig())
    """Nothing runs in it, so the default's cloud sandbox for each rollout would be wasted."""


class LocalEnv(vf.Env[LocalConfig]):
    run = SingleAgentEnv.run
