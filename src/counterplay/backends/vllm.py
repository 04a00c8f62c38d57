"""A vLLM server as the sampler: token ids in, ids and log-probabilities out.

Written against the sources of vLLM 0.25 and 0.35.
"""

import asyncio
import json
import os
import secrets
import shutil
import threading
import time
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from queue import SimpleQueue
from tempfile import mkdtemp
from typing import Any

import aiohttp
import torch

from counterplay.backends.draws import WHOLE
from counterplay.backends.policy import Policy
from counterplay.backends.scoring import Example
from counterplay.core.sampling import Completion, OnDone, Request
from counterplay.core.streams import Done, Stream, drain
from counterplay.errors import CounterplayError, InputError
from counterplay.recipes.schema import ComputeSettings

IN_FLIGHT = 512
TIMEOUT_SECONDS = 1800
PAUSES_BEFORE_TRIES = (0, 0, 0.5, 2, 5)
"""The second try comes at once, since the server may only have closed an idle connection."""
MOST_GAP = 0.3
"""The mean difference in log-probability beyond which the server is taken to have other weights."""
LEAST_GAP = 1e-3
"""Below this, a difference may be rounding."""
VERIFIED_REPLIES, VERSIONS_APART = 16, 8
"""How many replies the trainer scores as well, and how often. An update makes two versions."""
PAUSE_SECONDS = 0.005

# Each is sent, since the server fills in what is left out from the checkpoint's generation config.
_PLAIN = {
    "min_p": 0.0,
    "repetition_penalty": 1.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
    "watermarking": False,
    "ignore_eos": True,  # our stop tokens alone end a reply
    "logprobs": 0,
    "return_token_ids": True,
}


@dataclass
class _Loaded:
    """One version of an adapter on the server."""

    adapter: str
    version: int
    name: str
    """New each time, since the server caches prefixes by name."""
    pending: int = 0
    replies: list[tuple[Example, tuple[float, ...]]] = field(default_factory=list)
    """For `_verify`, with the server's log-probabilities."""


class VllmSampler:
    def __init__(self, policy: Policy, settings: ComputeSettings) -> None:
        self._policy, self._url = policy, settings.vllm_url
        self._key = os.environ.get("VLLM_API_KEY", "").strip()
        try:
            self._folder = Path(mkdtemp(prefix="counterplay-", dir=settings.vllm_folder)).resolve()
            self._folder.chmod(0o755)  # the server may run as another user
        except OSError as error:
            raise InputError(f"compute.vllm_folder: {error.strerror}. Name a folder that exists.") from None
        self._loaded: dict[str, _Loaded] = {}
        self._verified: dict[str, int] = {}
        self._pending: set[Future[Completion]] = set()
        self._ended: SimpleQueue[tuple[Future[Completion], Request, _Loaded, Done]] = SimpleQueue()
        self._slots = asyncio.Semaphore(IN_FLIGHT)
        # On a thread of its own, so that the server keeps sampling while this one updates.
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._client = asyncio.run_coroutine_threadsafe(self._connect(), self._loop).result()
        own = policy.sampler  # all that is asked of the base model stays here
        self.consult, self.likelihoods, self.appraise = own.consult, own.likelihoods, own.appraise

    @property
    def stream(self) -> Stream:
        return self

    def sample(self, requests: Sequence[Request], on_done: OnDone | None = None) -> list[Completion]:
        ranks = self._policy.sampler.ranks
        return ranks.first(lambda: drain(self, requests, on_done if ranks.count == 1 else None))

    def submit(self, request: Request, done: Done) -> None:
        loaded = self._load(request.adapter or "")
        future = asyncio.run_coroutine_threadsafe(self._complete(loaded.name, request), self._loop)
        loaded.pending += 1
        self._pending.add(future)
        future.add_done_callback(lambda _: self._ended.put((future, request, loaded, done)))

    def work(self) -> bool:
        self._policy.sampler.heartbeat()
        if self._pending and self._ended.empty():
            time.sleep(PAUSE_SECONDS)
        while not self._ended.empty():
            future, request, loaded, done = self._ended.get()
            loaded.pending -= 1
            if future in self._pending:
                self._pending.remove(future)
                self._verify(loaded, request, completion := future.result())
                done(completion)
            self._unload_if_unused(loaded)
        return bool(self._pending)

    def abandon(self) -> None:
        while self._pending:
            self._pending.pop().cancel()

    def close(self) -> None:
        self.abandon()
        for folder in list(self._folder.iterdir()):
            self._unload(folder.name)
        self._wait(self._client.close(), lambda: None)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _load(self, adapter: str) -> _Loaded:
        old, latest = self._loaded.get(adapter), self._policy.adapters.versions[adapter]
        if old and old.version == latest:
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
        self._wait(self._post("/load_lora_adapter", body, cure), self._policy.sampler.heartbeat)
        self._loaded[adapter] = _Loaded(adapter, latest, folder.name)
        if old:
            self._unload_if_unused(old)
        return self._loaded[adapter]

    def _unload_if_unused(self, loaded: _Loaded) -> None:
        if not loaded.pending and loaded is not self._loaded[loaded.adapter]:
            self._unload(loaded.name)

    def _unload(self, name: str) -> None:
        asking = asyncio.wait_for(self._send("/unload_lora_adapter", {"lora_name": name}), 5)
        with suppress(aiohttp.ClientError, TimeoutError):  # the server may be gone already
            self._wait(asking, lambda: None)
        shutil.rmtree(self._folder / name, ignore_errors=True)

    async def _complete(self, model: str, request: Request) -> Completion:
        local = self._policy.sampler
        if (room := local.room(request)) <= 0:
            return Completion((), (), False)
        body = _PLAIN | {
            "model": model,
            "prompt": request.prompt,
            "max_tokens": room,
            "temperature": local.temperature,
            "top_k": local.cutoff.top_k,
            "top_p": local.cutoff.top_p,
            "seed": request.seed,
            "stop_token_ids": sorted(local.stop_tokens),
        }
        cure = "Check the server's --max-model-len, and that it has not been restarted."
        async with self._slots:
            answer = await self._post("/completions", body, cure)
        with suppress(ValueError, LookupError, TypeError):
            [choice] = json.loads(answer)["choices"]
            ids = tuple(map(int, choice["token_ids"]))
            logprobs = tuple(map(float, choice["logprobs"]["token_logprobs"]))
            if len(ids) == len(logprobs) and choice["finish_reason"] in ("stop", "length"):
                return Completion(ids, logprobs, ids[-1] in local.stop_tokens)
        raise CounterplayError(
            f"{self._url} gave no whole reply with token ids and log-probabilities. Is it vLLM?"
        )

    async def _connect(self) -> aiohttp.ClientSession:
        # Not the openai client, which takes several times the processor time for each request.
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            headers={"Authorization": f"Bearer {self._key}"} if self._key else None,
            timeout=aiohttp.ClientTimeout(TIMEOUT_SECONDS, sock_connect=30),
            trust_env=True,
        )

    async def _send(self, path: str, body: dict[str, Any]) -> tuple[int, bytes]:
        async with self._client.post(self._url.rstrip("/") + path, json=body) as response:
            return response.status, await response.read()

    async def _post(self, path: str, body: dict[str, Any], cure: str) -> bytes:
        for pause in PAUSES_BEFORE_TRIES:
            await asyncio.sleep(pause)
            status = None
            with suppress(aiohttp.ClientError, TimeoutError):
                status, answer = await self._send(path, body)
                if status < 500 and status not in (408, 429):
                    break
        if status is None:
            raise CounterplayError(
                f"vLLM at {self._url} cannot be reached. Start it, or pass --set compute.vllm_url=''."
            )
        if status == 401:
            raise InputError(f"{self._url} answered 401. Export its key in VLLM_API_KEY.")
        if status != 200:
            said = answer.decode(errors="replace").replace(self._key or "\0", "[key]")[:300]
            raise CounterplayError(f"{self._url}{path} answered {status}: {said}\n{cure}")
        return answer

    def _wait(self, work: Coroutine[Any, Any, object], heartbeat: Callable[[], None]) -> None:
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            while not wait([future], 0.2).done:
                heartbeat()
            future.result()
        finally:
            future.cancel()

    def _verify(self, loaded: _Loaded, request: Request, completion: Completion) -> None:
        """A server that is set up wrongly would otherwise bias every update without a word.

        One that ignores the adapter shows only once the adapter has learned, so the check is repeated.
        """
        adapter, policy, temperature = loaded.adapter, self._policy, self._policy.sampler.temperature
        is_due = loaded.version >= self._verified.get(adapter, -VERSIONS_APART) + VERSIONS_APART
        if not (is_due and completion.ids and loaded.version == policy.adapters.versions[adapter]):
            return
        loaded.replies.append((Example(request.prompt, completion.ids), completion.logprobs))
        if loaded.pending and len(loaded.replies) < VERIFIED_REPLIES:
            return
        examples = [example for example, _ in loaded.replies]
        theirs_N = torch.tensor([value for _, logprobs in loaded.replies for value in logprobs])
        shaped = temperature, policy.sampler.cutoff
        gap, untempered, unadapted = (
            (policy.logprobs(name, examples, *each).cpu() - theirs_N).abs().mean()
            for name, each in ((adapter, shaped), (adapter, (1.0, WHOLE)), (None, shaped))
        )
        if untempered < gap / 2:
            raise InputError(
                f"{self._url} gives log-probabilities that ignore the temperature, top-k or top-p. "
                "Start it with --logprobs-mode processed_logprobs."
            )
        if unadapted < gap / 2 and gap > LEAST_GAP:
            raise InputError(
                f"{self._url} samples from the base model, and ignores the adapter that it was given. "
                "Check that vLLM supports LoRA for this architecture, or pass --set compute.vllm_url=''."
            )
        if not gap <= MOST_GAP:
            raise InputError(
                f"{self._url} is {gap:.2f} from the trainer in log-probability. Serve model.name there."
            )
        self._verified[adapter] = loaded.version
