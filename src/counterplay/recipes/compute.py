"""The recipe's `[compute]` table. Nothing in it alters a result, rounding aside."""

from pydantic import Field

from counterplay.settings import Settings


class ComputeSettings(Settings):
    sampling_tokens: int = Field(32768, ge=1)
    """The most tokens in the sampler's cache. Lower it if sampling runs out of memory."""
    training_tokens: int = Field(1024, ge=1)
    """The most tokens in a micro-batch. Lower it if the update runs out of memory."""
    threads: int | None = Field(None, ge=1)
    """CPU threads for the model. Unset, torch decides."""
