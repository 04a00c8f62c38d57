"""Pick a judge for which no weights are loaded here, without importing torch."""

import os
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from urllib.parse import urlsplit

from counterplay.core.judging import Judge, OneJudge
from counterplay.errors import InputError
from counterplay.judges.own import OwnJudge
from counterplay.plugins import is_plugin


def outside_judge(
    settings: OneJudge, stack: ExitStack, heartbeat: Callable[[], None], cache: Path | None
) -> Judge | None:
    """A server or the user's function, or None if the settings name a local model."""
    if settings.url:
        # A server on plain HTTP is the user's own, and seldom has a key.
        if urlsplit(settings.url).scheme == "https" and not os.environ.get(settings.api_key_env, "").strip():
            raise InputError(
                f"{settings.api_key_env} is not set. Export the key of {settings.url} in it (any text, if "
                "that server needs none), or name another variable in judge.api_key_env."
            )
        from counterplay.judges.server import JudgeCache, ServerJudge  # its client is slow to import

        return ServerJudge(settings, stack.enter_context(closing(JudgeCache(cache))), heartbeat)
    return OwnJudge(settings.model) if settings.model and is_plugin(settings.model) else None
