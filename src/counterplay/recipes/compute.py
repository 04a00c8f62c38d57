"""The recipe's `[compute]` table. Nothing in it alters a result, but for rounding and vLLM's own draws."""

from pydantic import Field, field_validator

from counterplay.settings import Settings


class ComputeSettings(Settings):
    sampling_tokens: int | None = Field(None, ge=1)
    """The most tokens in the sampler's cache. Unset, 32,768 on a CPU and 262,144 on a GPU."""
    training_tokens: int | None = Field(None, ge=1)
    """The most tokens in a micro-batch. Unset, 512 on a CPU and 16,384 on a GPU."""
    threads: int | None = Field(None, ge=1)
    """CPU threads for the model. Unset, torch decides."""
    overlap: bool = True
    """Whether replies that have ended are graded, or sent to a judging server, while others are sampled."""
    vllm_url: str = ""
    """A vLLM server that samples for the players, such as `http://localhost:8000/v1`."""
    vllm_folder: str | None = None
    """Where adapters are written for that server to read, under the same path. Unset, in TMPDIR."""

    @field_validator("vllm_url")
    @classmethod
    def _plain_url(cls, url: str) -> str:
        if url and (not url.startswith(("http://", "https://")) or "@" in url or "?" in url):
            raise ValueError("write it as http://HOST:PORT/v1. A key goes in the variable VLLM_API_KEY.")
        return url.rstrip("/")
