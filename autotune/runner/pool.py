"""The workers of one search, behind futures."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from typing import Any

from autotune.runner.job import Outcome, Target, Variant
from autotune.space import Problem


class Pool:
    """A failed variant is an Outcome. A future raises WorkerError only when no worker is left."""

    target: Target
    slots: int  # how many jobs in flight keep every worker busy

    @classmethod
    def open(
        cls,
        backend: str = "auto",
        chip: str | None = None,
        l2: str = "cold",
        devices: Sequence[int] | None = None,
        ray: str | None = None,
        workers: int | None = None,
        timeout_s: float | None = None,
    ) -> "Pool":
        """Starts the workers. `backend` is auto, emulator, npu, or torch for user kernels."""
        raise NotImplementedError

    def trial(
        self, problem: Problem, variant: Variant, give_up_above_us: float | None = None
    ) -> Future[Outcome]:
        """Compiles, validates, and only then times."""
        raise NotImplementedError

    def certify(
        self, problem: Problem, variant: Variant, knobs: Mapping[str, Any]
    ) -> Future[Outcome]:
        """A winner's extra checks. Its `knobs` say where the tiles' edges are."""
        raise NotImplementedError

    def compare(self, problem: Problem, variants: Sequence[Variant]) -> Future[list[Outcome]]:
        """Times the finalists interleaved on one card, and validates them again afterwards."""
        raise NotImplementedError

    def library(self, problem: Problem) -> Future[Outcome | None]:
        """The vendor library's time; None where it has no kernel, as on the emulator."""
        raise NotImplementedError

    def close(self) -> None:
        """Ends the workers at once, and cancels what is unfinished."""

    def __enter__(self) -> "Pool":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
