"""The same workers on a Ray cluster. An actor only holds a worker, so a crash costs no actor."""

import io
import logging
import os
import pickle
import socket
import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import ray
from ray.exceptions import GetTimeoutError, RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from autotune.child import Child
from autotune.errors import MachineError, WorkerLost
from autotune.home import digest, home_dir, write_atomically
from autotune.runner.hosts import BUILDERS_PER_CARD, Host
from autotune.runner.job import Settings, Target, UserKernel
from autotune.runner.worker import new_worker
from autotune.version import VERSION

T = TypeVar("T")

_CONNECT_LIMIT_S = 5
_PLACEMENT_LIMIT_S = 60
_VISIBLE = {"NPU": "ASCEND_RT_VISIBLE_DEVICES", "GPU": "CUDA_VISIBLE_DEVICES"}


class Cluster(Host):
    def __init__(self, address: str, workers: int | None) -> None:
        super().__init__(None, workers, None)
        self._cards: dict[str, _Remote] = {}
        self._connection = ExitStack()
        if not ray.is_initialized():
            _connect(address)
            # Ray reports a lost node on stdout, which has to hold nothing but the results.
            self._connection.enter_context(redirect_stdout(sys.stderr))
            self._connection.callback(ray.shutdown)
        self._resources: dict[str, float] = ray.cluster_resources()

    def has_cards(self) -> bool:
        return "NPU" in self._resources

    def emulators(self, settings: Settings) -> Mapping[str, Child]:
        count = self._count("CPU")
        return {
            f"worker {index}": _Remote(settings, num_cpus=1, scheduling_strategy="SPREAD")
            for index in range(min(count, self.workers or count))
        }

    def cards(self, settings: Settings) -> Mapping[str, Child]:
        """Each actor sees only its own card, as device 0."""
        if settings.backend == "npu" or self.has_cards():
            count, needs = self._count("NPU"), {"num_cpus": 0, "resources": {"NPU": 1}}
        elif "GPU" in self._resources:
            count, needs = self._count("GPU"), {"num_cpus": 0, "num_gpus": 1}
        else:
            count, needs = 1, {"num_cpus": 1}  # timings on the same CPUs would disturb each other
        self._cards = {f"device {index}": _Remote(settings, **needs) for index in range(count)}
        return self._cards

    def builders(self, settings: Settings, cards: Sequence[str]) -> Mapping[str, Child]:
        nodes = ray.nodes()  # type: ignore[no-untyped-call]
        cpus = {node["NodeID"]: int(node["Resources"].get("CPU", 1)) for node in nodes}
        places = [
            NodeAffinitySchedulingStrategy(node, soft=False)
            for node, count in Counter(self._cards[name].node for name in cards).items()
            for _ in range(min(cpus[node], BUILDERS_PER_CARD * count))
        ]
        return {
            f"worker {index}": _Remote(settings, num_cpus=0, scheduling_strategy=place)
            for index, place in enumerate(places[: self.workers])
        }

    def close(self) -> None:
        self._connection.close()

    def _count(self, resource: str) -> int:
        if not (count := int(self._resources.get(resource, 0))):
            raise MachineError(f"The Ray cluster has no {resource} resource.")
        return count


def _connect(address: str) -> None:
    try:
        # Ray itself would retry a mistyped address for minutes.
        url = urlsplit(address if "://" in address else f"//{address}")
        if address != "auto":
            socket.create_connection((url.hostname, url.port or 0), _CONNECT_LIMIT_S).close()
    except (OSError, ValueError) as error:
        raise MachineError(
            f"No Ray cluster answers at {address!r} ({error}). Give its head as HOST:PORT, or auto."
        ) from None
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, ValueError, RayError) as error:
        raise MachineError(f"Cannot join the Ray cluster at {address!r}: {error}") from None


class _Actor:
    def open(self, settings: Settings, version: str) -> str:
        if version != VERSION:
            raise WorkerLost(f"its node has ascend-autotune {VERSION}, not {version}")
        context = ray.get_runtime_context()
        # Ray does this itself, unless it was started with RAY_EXPERIMENTAL_NOSET_*.
        for kind, cards in context.get_accelerator_ids().items():
            if cards and kind in _VISIBLE:
                os.environ[_VISIBLE[kind]] = ",".join(cards)
        self._worker = new_worker(settings)
        return str(context.get_node_id())

    def start(self) -> Any:
        return self._worker.start()

    def call(self, job: bytes) -> Any:
        return self._worker.call(pickle.loads(job))


class _Remote(Child):
    """Stands for the actor's own child, and has none here."""

    def __init__(self, settings: Settings, **options: Any) -> None:
        self._settings = settings
        self._actor: Any = ray.remote(_Actor).options(**options).remote()
        self.node = ""

    def start(self) -> Target:
        self.node = _get(self._actor.open.remote(self._settings, VERSION), _PLACEMENT_LIMIT_S)
        target: Target = _get(self._actor.start.remote())
        return target

    def call(self, job: Callable[[], T]) -> T:
        parcel = io.BytesIO()
        _Packer(parcel).dump(job)
        result: T = _get(self._actor.call.remote(parcel.getvalue()))
        return result

    def close(self) -> None:
        ray.kill(self._actor)


def _get(reference: Any, limit_s: float | None = None) -> Any:
    try:
        return ray.get(reference, timeout=limit_s)
    except RayTaskError as error:
        raise error.cause from None
    except GetTimeoutError:
        raise WorkerLost(f"Ray found no free place for it in {limit_s} s") from None
    except RayError as error:
        raise WorkerLost(f"Ray lost it: {str(error).strip().splitlines()[-1]}") from None


class _Packer(pickle.Pickler):
    """Sends a user's kernel with its file's text, since nodes share no file system."""

    def reducer_override(self, value: object) -> Any:
        if not isinstance(value, UserKernel):
            return NotImplemented
        file = Path(value.file)
        return _unpack_kernel, (file.name, file.read_bytes(), value.function, value.config)


def _unpack_kernel(name: str, text: bytes, function: str, config: Mapping[str, Any]) -> UserKernel:
    file = home_dir() / "build" / "received" / digest(text)[:16] / name
    if not file.exists():
        write_atomically(file, text)
    return UserKernel(file, function, config)
