"""The one way to run a child process.

A child is a fresh interpreter rather than a `multiprocessing` child, which would import the user's
main script again. It leads its own session, so Ctrl-C does not reach it, and the compilers that
it starts end with it.
"""

import fcntl
import gc
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, TypeVar, cast

from autotune.errors import Failure, InternalError, MachineError, UserError, WorkerLost

T = TypeVar("T")

_BOOT = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from autotune.child import serve; serve(int(sys.argv[1]))"
)
_DEFAULT_LIMIT = 600.0, "working"
_KEPT_OUTPUT_BYTES = 2000  # of each job, so that a kernel that prints cannot flood the terminal

# In a child: its parent, and the nested time limits.
_parent: Connection | None = None
_limits = [_DEFAULT_LIMIT]


class Child:
    """Runs functions, and is replaced when one crashes or hangs. Each new process first runs
    `setup`. One thread may call at a time; any thread may close."""

    def __init__(
        self, setup: Callable[[], Any], env: Mapping[str, str], is_quiet: bool = False
    ) -> None:
        self._setup, self._env, self._is_quiet = setup, env, is_quiet
        self._end: weakref.finalize[Any, Any] | None = None  # of the process, once there is one
        self._identity: Any = None
        self._closed, self._lock = False, threading.Lock()

    def start(self) -> Any:
        """Makes sure that a process is ready, and returns what its setup returned."""
        if self._end and self._end.alive and self._process.poll() is None:
            return self._identity
        with self._lock:
            if self._closed:
                raise WorkerLost("the workers have been closed")
            self._spawn()
        try:
            identity = self._call(self._setup)
            if self._identity not in (None, identity):
                raise MachineError(f"its {self._identity} has become {identity}")
        except (Failure, UserError) as error:
            self._stop()
            raise WorkerLost(str(error)) from None
        self._identity = identity
        return identity

    def call(self, job: Callable[[], T]) -> T:
        """`job` must pickle. A crash or a time-out is a Failure, and a bug an InternalError."""
        self.start()
        try:
            return self._call(job)
        except Failure:
            if self._closed:
                raise WorkerLost("the workers have been closed") from None
            raise

    def close(self) -> None:
        with self._lock:
            self._closed = True
        self._stop()

    def _stop(self) -> None:
        if self._end:
            self._end()

    def _spawn(self) -> None:
        self._stop()  # what a dead one has started
        self._jobs, theirs = Pipe()
        path = [str(Path(entry).absolute()) for entry in sys.path]  # a job may change directory
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-uc", _BOOT, str(theirs.fileno()), *path],
                stdin=subprocess.PIPE,  # never written: it closes when this process ends
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
                env={**os.environ, **self._env, "AUTOTUNE_RECORD": ""},  # its GEMMs are no model's
                start_new_session=True,
            )
        self._end = weakref.finalize(self, _kill, self._process, os.getpid())

    def _call(self, job: Callable[[], T]) -> T:
        try:
            kind, value = self._exchange(job)
        except BaseException:  # Ctrl-C included: an answer may still be on its way
            self._stop()
            raise
        if kind == "returned":
            return cast(T, value)
        if not isinstance(value, Failure) or value.status in ("crash", "timeout"):
            self._stop()
        raise value

    def _exchange(self, job: Callable[[], object]) -> tuple[str, Any]:
        self._output = b""
        try:
            self._jobs.send(job)
            kind, value = "limit", _DEFAULT_LIMIT
            while kind == "limit":
                self._wait(*value)
                kind, value = self._jobs.recv()
        except (EOFError, ConnectionError):
            raise Failure("crash", self._last_words()) from None
        if not self._is_quiet:
            sys.stderr.write(self._output.decode(errors="replace"))
        return kind, value

    def _wait(self, seconds: float, doing: str) -> None:
        """Waits for a message, keeping only the end of what the process prints meanwhile."""
        assert self._process.stdout
        output = self._process.stdout.fileno()
        sources: list[Connection | int] = [self._jobs, output]
        until = time.monotonic() + seconds
        while True:
            left = until - time.monotonic()
            ready = wait(sources, min(left, 3600))
            if output in ready:
                printed = os.read(output, 65536)
                self._output = (self._output + printed)[-_KEPT_OUTPUT_BYTES:]
                if not printed:
                    sources.remove(output)
            if self._jobs in ready:
                return
            if left <= 0:
                raise Failure("timeout", f"timed out after {seconds:.3g} s of {doing}")

    def _last_words(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        code = self._process.returncode
        how = signal.strsignal(-code) if code and code < 0 else f"exit status {code}"
        printed = self._output.decode(errors="replace").strip()
        return f"the worker crashed ({how})" + (f": {printed}" if printed else "")


class Children:
    """One child for each thread that calls at the same time. They stay for the next call."""

    def __init__(self, new_child: Callable[[], Child]) -> None:
        self._new_child = new_child
        self._idle: dict[int, list[Child]] = {}  # by process: after a fork they answer the parent

    def call(self, job: Callable[[], T]) -> T:
        idle = self._idle.setdefault(os.getpid(), [])
        try:
            child = idle.pop()
        except IndexError:
            child = self._new_child()
        try:
            return child.call(job)
        finally:
            idle.append(child)


def _kill(child: "subprocess.Popen[bytes]", owner: int) -> None:
    if os.getpid() != owner:  # a fork has no children of its own
        return
    with suppress(ProcessLookupError):
        os.killpg(child.pid, signal.SIGKILL)
    with suppress(subprocess.TimeoutExpired):  # a driver may hold on to it
        child.wait(10)


@contextmanager
def deadline(seconds: float, doing: str) -> Iterator[None]:
    """Inside a child, has the parent end it if the block takes longer. Elsewhere, nothing."""
    _limits.append((seconds, doing))
    _announce_limit()
    try:
        yield
    finally:
        _limits.pop()
        _announce_limit()


def is_inside() -> bool:
    """Whether this process is a child."""
    return _parent is not None


def _announce_limit() -> None:
    if _parent:
        _parent.send(("limit", _limits[-1]))


def serve(descriptor: int) -> None:
    """The child's main loop."""
    global _parent
    _end_with_parent()
    gc.set_threshold(50_000)  # at the default, collecting is a fifth of a large package's import
    # A job scheduler sends this to every process. Dying of it would be held against a variant.
    signal.signal(signal.SIGTERM, lambda *_: None)
    os.set_inheritable(descriptor, False)
    _parent = Connection(descriptor)
    while True:
        job = _parent.recv_bytes()
        try:
            reply = "returned", pickle.loads(job)()
        except (Failure, UserError) as error:
            reply = "raised", error
        except (OSError, MemoryError) as error:
            reply = "raised", MachineError(str(error) or "a worker ran out of memory")
        except Exception:
            reply = "raised", InternalError(f"in a child process:\n{traceback.format_exc()}")
        _parent.send(reply)


def _end_with_parent() -> None:
    """When the parent's end of stdin closes, the kernel sends SIGIO to this process group.

    That needs no thread, so it also ends native code that never releases the interpreter's lock.
    """
    lifeline = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    signal.signal(signal.SIGIO, signal.SIG_DFL)
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    if wait([lifeline], 0):  # the parent was already gone
        sys.exit()
