"""The recipe's `[compute]` table. Nothing in it alters a result, rounding aside."""

from pydantic import Field

from counterplay.settings import Settings


class ComputeSettings(Settings):
    sampling_tokens: int | None = Field(None, ge=1)
    """The most tokens in the sampler's cache. Unset, 32,768 on a CPU and 262,144 on a GPU."""
    training_tokens: int | None = Field(None, ge=1)
    """The most tokens in a micro-batch. Unset, 512 on a CPU and 16,384 on a GPU."""
    threads: int | None = Field(None, ge=1)
    """CPU threads for the model. Unset, torch decides."""
