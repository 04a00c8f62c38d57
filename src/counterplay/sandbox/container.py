"""Run a Python script in the user's own container runtime, through the command line that Docker defined."""

import secrets
import shlex
import subprocess
import tempfile
import threading
from contextlib import suppress

from counterplay.errors import InputError
from counterplay.sandbox.limits import FILE_BYTES, MIB, PROCESSES, THREADS, Stopped

_START_SECONDS = 10
_PULL_SECONDS = 1800
_KILLED = 137
NOT_STARTED = (125, 126, 127)
"""The statuses of a runtime that has failed. A program can exit with them too."""


class Runtime:
    """A container is given no mount, no network and none of our environment. The script goes in on stdin."""

    def __init__(self, command: str, memory_mb: int) -> None:
        self._command, self._memory_mb = command, memory_mb
        self._checked: set[str] = set()
        self._checking = threading.Lock()

    def check(self, image: str, script: str, again: bool = False) -> None:
        """Refuse an image in which this script fails. The runtime may fetch it now, with time to spare."""
        with self._checking:
            if image in self._checked and not again:
                return
            try:
                code, output = self.run(image, script, _PULL_SECONDS)
            except Stopped as stopped:
                code, output = 1, stopped.detail.encode()
            if code:
                said = " ".join(output.decode(errors="replace").split())[-300:]
                raise InputError(
                    f"`{self._command}` cannot run `python` with pytest in the image {image}: {said}. "
                    "Correct sandbox.runtime, or the image."
                )
            self._checked.add(image)

    def run(self, image: str, script: str, seconds: float) -> tuple[int, bytes]:
        """The exit status, and what was printed. Raises Stopped at a limit."""
        name = f"counterplay-{secrets.token_hex(8)}"
        options = (
            *("--rm", "--interactive", f"--name={name}", "--network=none", "--cap-drop=ALL"),
            *("--security-opt=no-new-privileges", f"--memory={self._memory_mb}m"),
            *(f"--pids-limit={PROCESSES + THREADS}", "--env=PYTHONHASHSEED=0", "--env=PYTHONUTF8=1"),
        )
        late = threading.Event()
        with tempfile.TemporaryFile() as stdin:
            stdin.write(script.encode())
            stdin.seek(0)
            try:
                command = shlex.split(self._command)
                process = subprocess.Popen(
                    [*command, "run", *options, "--entrypoint=python", "--", image, "-B", "-"],
                    stdin=stdin,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                )
            except (OSError, ValueError) as error:
                raise InputError(
                    f"sandbox.runtime: `{self._command}` cannot be run ({error}). Correct it."
                ) from None

        def stop() -> None:
            late.set()
            # Ending the runtime's client would leave its container running.
            with suppress(subprocess.TimeoutExpired):
                subprocess.run([*command, "rm", "--force", name], capture_output=True, timeout=60)
            process.kill()

        timer = threading.Timer(seconds + _START_SECONDS, stop)
        timer.start()
        with process:
            assert process.stdout
            output = process.stdout.read(FILE_BYTES)
            if len(output) == FILE_BYTES:
                stop()
        timer.cancel()
        if len(output) == FILE_BYTES:
            raise Stopped("output_limit", f"over {FILE_BYTES // MIB} MiB")
        if late.is_set():
            raise Stopped("timeout", f"over {seconds:g} s")
        if process.returncode == _KILLED:
            raise Stopped("memory_limit", f"the container was killed, as it is over {self._memory_mb} MiB")
        return process.returncode, output
