"""A vLLM server as the sampler: token ids in, ids and log-probabilities out.

Written against the source of vLLM 0.35. It has met only a stand-in.
"""

import asyncio
import json
import os
import secrets
import shutil
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, TypeVar

import openai
import torch

from counterplay.backends.policy import Policy
from counterplay.backends.scoring import Example
from counterplay.core.sampling import Completion, OnDone, Request
from counterplay.errors import CounterplayError, InputError
from counterplay.recipes.schema import ComputeSettings

Result = TypeVar("Result")

IN_FLIGHT = 512
RETRIES, TIMEOUT_SECONDS = 4, 1800
MOST_GAP = 0.3
"""The mean difference in log-probability beyond which the server is taken to have other weights."""

# Each is sent, since the server fills in what is left out from the checkpoint's generation config.
_PLAIN = {
    "top_p": 1.0,
    "top_k": 0,
    "min_p": 0.0,
    "repetition_penalty": 1.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
    "watermarking": False,
    "ignore_eos": True,  # our stop tokens alone end a reply
    "logprobs": 0,
    "return_token_ids": True,
}


class VllmSampler:
    def __init__(self, policy: Policy, settings: ComputeSettings) -> None:
        self._policy, self._url = policy, settings.vllm_url
        self._key = os.environ.get("VLLM_API_KEY", "").strip()
        try:
            self._folder = Path(mkdtemp(prefix="counterplay-", dir=settings.vllm_folder)).resolve()
            self._folder.chmod(0o755)  # the server may run as another user
        except OSError as error:
            raise InputError(f"compute.vllm_folder: {error.strerror}. Name a folder that exists.") from None
        self._loaded: dict[str, tuple[int, str]] = {}
        self._is_verified = False
        own = policy.sampler  # all that is asked of the base model stays here
        self.consult, self.likelihoods, self.appraise = own.consult, own.likelihoods, own.appraise

    def sample(self, requests: Sequence[Request], on_done: OnDone | None = None) -> list[Completion]:
        async def sample_all(client: openai.AsyncOpenAI) -> list[Completion]:
            models = {name: await self._load(client, name) for name in {r.adapter or "" for r in requests}}
            slots = asyncio.Semaphore(IN_FLIGHT)

            async def sample_one(index: int, request: Request) -> Completion:
                async with slots:
                    completion = await self._complete(client, models[request.adapter or ""], request)
                if on_done:
                    on_done(index, completion)
                return completion

            return await asyncio.gather(*map(sample_one, range(len(requests)), requests))

        def sample_and_verify() -> list[Completion]:
            completions = self._run(sample_all, self._policy.sampler.heartbeat)
            self._verify(requests, completions)
            return completions

        ranks = self._policy.sampler.ranks
        on_done = on_done if ranks.count == 1 else None
        return ranks.first(sample_and_verify)

    def close(self) -> None:
        async def unload_all(client: openai.AsyncOpenAI) -> None:
            for _, name in self._loaded.values():
                await self._unload(client.with_options(max_retries=0, timeout=5), name)

        self._run(unload_all, lambda: None)
        shutil.rmtree(self._folder, ignore_errors=True)

    async def _load(self, client: openai.AsyncOpenAI, adapter: str) -> str:
        """The server's name for these weights. It is new each time: the server caches prefixes by name."""
        version, old = self._loaded.get(adapter, (None, ""))
        if version == (latest := self._policy.adapters.versions[adapter]):
            return old
        folder = self._folder / f"counterplay-{secrets.token_hex(8)}"
        try:
            folder.mkdir()
            for file, content in self._policy.adapters.to_files(adapter).items():
                (folder / file).write_bytes(content)
        except OSError as error:
            raise CounterplayError(
                f"cannot write {folder}: {error.strerror}. Set compute.vllm_folder."
            ) from None
        cure = (
            "Start the server with --enable-lora, a --max-lora-rank of at least model.rank and "
            f"VLLM_ALLOW_RUNTIME_LORA_UPDATING=1, where it can read {self._folder.parent} "
            "(compute.vllm_folder)."
        )
        body = {"lora_name": folder.name, "lora_path": str(folder)}
        await self._post(client, "/load_lora_adapter", body, cure)
        self._loaded[adapter] = latest, folder.name
        if old:
            await self._unload(client, old)
        return folder.name

    async def _unload(self, client: openai.AsyncOpenAI, name: str) -> None:
        with suppress(openai.APIError):  # as when the server has already let it go
            await client.post("/unload_lora_adapter", body={"lora_name": name}, cast_to=bytes)
        shutil.rmtree(self._folder / name, ignore_errors=True)

    async def _complete(self, client: openai.AsyncOpenAI, model: str, request: Request) -> Completion:
        local = self._policy.sampler
        if (room := local.room(request)) <= 0:
            return Completion((), (), False)
        body = _PLAIN | {
            "model": model,
            "prompt": request.prompt,
            "max_tokens": room,
            "temperature": local.temperature,
            "seed": request.seed,
            "stop_token_ids": sorted(local.stop_tokens),
        }
        cure = "Check the server's --max-model-len, and that it has not been restarted."
        answer = await self._post(client, "/completions", body, cure)
        with suppress(ValueError, LookupError, TypeError):
            [choice] = json.loads(answer)["choices"]
            ids = tuple(map(int, choice["token_ids"]))
            logprobs = tuple(map(float, choice["logprobs"]["token_logprobs"]))
            if len(ids) == len(logprobs) and choice["finish_reason"] in ("stop", "length"):
                return Completion(ids, logprobs, ids[-1] in local.stop_tokens)
        raise CounterplayError(
            f"{self._url} gave no whole reply with token ids and log-probabilities. Is it vLLM?"
        )

    async def _post(self, client: openai.AsyncOpenAI, path: str, body: dict[str, Any], cure: str) -> bytes:
        try:
            return await client.post(path, body=body, cast_to=bytes)
        except openai.APIStatusError as error:
            if error.status_code == 401:
                raise InputError(f"{self._url} answered 401. Export its key in VLLM_API_KEY.") from None
            said = error.response.text.replace(self._key or "\0", "[key]")[:300]
            raise CounterplayError(
                f"{self._url}{path} answered {error.status_code}: {said}\n{cure}"
            ) from None
        except openai.APIConnectionError:
            raise CounterplayError(
                f"vLLM at {self._url} cannot be reached. Start it, or pass --set compute.vllm_url=''."
            ) from None

    def _run(
        self, work: Callable[[openai.AsyncOpenAI], Awaitable[Result]], heartbeat: Callable[[], None]
    ) -> Result:
        async def watched() -> Result:
            async with openai.AsyncOpenAI(
                base_url=self._url, api_key=self._key or "none", max_retries=RETRIES, timeout=TIMEOUT_SECONDS
            ) as client:
                job = asyncio.ensure_future(work(client))
                while not job.done():
                    heartbeat()
                    await asyncio.wait([job], timeout=0.2)
                return job.result()

        with ThreadPoolExecutor(1) as thread:  # the caller's thread may have a loop of its own
            return thread.submit(asyncio.run, watched()).result()

    def _verify(self, requests: Sequence[Request], completions: Sequence[Completion]) -> None:
        """Once: a server that is set up wrongly would otherwise bias every update without a word."""
        pairs = [(r, c) for r, c in zip(requests, completions, strict=True) if c.ids]
        if self._is_verified or not pairs:
            return
        adapter, temperature = pairs[0][0].adapter, self._policy.sampler.temperature
        pairs = [(r, c) for r, c in pairs if r.adapter == adapter][:16]
        examples = [Example(request.prompt, completion.ids) for request, completion in pairs]
        theirs_N = torch.tensor([value for _, completion in pairs for value in completion.logprobs])
        gap, untempered = (
            (self._policy.logprobs(adapter, examples, each).cpu() - theirs_N).abs().mean()
            for each in (temperature, 1.0)
        )
        if untempered < gap / 2:
            raise InputError(
                f"{self._url} gives log-probabilities that ignore the temperature. "
                "Start it with --logprobs-mode processed_logprobs."
            )
        if not gap <= MOST_GAP:
            raise InputError(
                f"{self._url} is {gap:.2f} from the trainer in log-probability. Serve model.name there."
            )
        self._is_verified = True
