"""The `[sandbox]` table of a recipe."""

from pydantic import Field

from counterplay.settings import Settings


class SandboxSettings(Settings):
    cpu_seconds: float = Field(default=4.0, gt=0, le=3600)
    """CPU time for one call of a function, or one run of a program. It may sleep for as long again."""
    memory_mb: int = Field(default=2048, ge=256, le=1 << 20)
    """Address space for one program, in MiB."""
    workers: int = Field(default=0, ge=0, le=512)
    """Programs that run at once; 0 means one for each core, up to 16. It never alters a result."""
    reuse: bool = False
    """Let one confined process run many programs. One could then tamper with the next, so this is
    only for a model whose vocabulary cannot name a file or a module."""
    allow_unconfined: bool = False
    """Run a model's code even where the platform cannot confine it."""
    runtime: str | None = Field(default=None, min_length=1)
    """A container runtime's command, such as `docker` or `podman`, in which to run workspace tasks."""
    image: str | None = Field(default=None, min_length=1)
    """The image for that runtime, with Python and pytest in it. A task's own `image` comes first."""
