"""The workers of one search, behind futures."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from dataclasses import replace
from functools import partial

from autotune.codegen import generate
from autotune.errors import Failure, UserError
from autotune.model.constants import active_constants
from autotune.runner import worker as jobs
from autotune.runner.hosts import Host, WorkerGroup
from autotune.runner.inputs import Draw
from autotune.runner.job import Code, Outcome, Settings, UserSource
from autotune.runner.validation import Check, is_sampled, trial_checks, winner_checks
from autotune.space import Problem, find_chip
from autotune.space.chip import known_chip
from autotune.space.schedule import Knobs

_OTHER_DEVICE_CORES = 128  # about as many as a large GPU has


class Pool(AbstractContextManager["Pool"]):
    """A failed variant is an Outcome. A future raises MachineError when no variant is to blame."""

    def __init__(
        self,
        backend: str = "auto",
        chip: str | None = None,
        l2: str = "cold",
        devices: Sequence[int] | None = None,
        ray: str | None = None,
        workers: int | None = None,
        timeout_s: float | None = None,
        room: int | None = None,
    ) -> None:
        """Starts the workers. `backend` is auto, emulator, npu, or torch for the user's kernels.

        `workers` limits those that emulate or compile; by default each CPU core has one, up to
        the `room` that this machine's memory has for them.
        """
        chip = find_chip(chip).name if chip else None
        with ExitStack() as stack:
            host = stack.enter_context(closing(_host(devices, ray, workers, room)))
            if backend == "auto":
                backend = "npu" if host.has_cards() else "emulator"
            if backend == "emulator":
                settings = Settings(backend, chip, l2, timeout_s, active_constants())
                chosen = host.emulators(settings)
            else:
                proof = generate(*jobs.KNOWN_GOOD) if backend == "npu" else None
                chosen = host.cards(Settings(backend, chip, l2, timeout_s, known_good=proof))
            runners, builders = stack.enter_context(closing(WorkerGroup(chosen))), None
            if backend == "npu":
                settings = Settings("emulator", runners.target.chip, constants=active_constants())
                chosen = host.builders(settings, runners.names)
                builders = stack.enter_context(closing(WorkerGroup(chosen)))
            self._runners, self._builders, self._resources = runners, builders, stack.pop_all()
        self.target = runners.target
        # This many jobs in flight keep every worker busy.
        self.slots = len(runners.names) + (len(builders.names) if builders else 0)
        self._threads = ThreadPoolExecutor(self.slots, "autotune-pool")

    def trial(
        self, problem: Problem, code: Code, give_up_above_us: float | None = None
    ) -> Future[Outcome]:
        """Compiles, validates, and only then times."""
        task = partial(jobs.trial, give_up_above_us=give_up_above_us)
        checks = trial_checks(problem, self._samples(problem))
        return self._threads.submit(self._run, task, problem, code, checks)

    def probe(self, problem: Problem, source: str) -> Future[Outcome]:
        """Times a kernel that is no GEMM on a problem's buffers. Only its hazards are checked."""
        checks = [Check(problem, Draw(), has_values=False)]
        return self._threads.submit(self._run, jobs.trial, problem, source, checks)

    def foresee(self, problem: Problem, code: Code) -> Future[float | None]:
        """The estimate of a generated kernel that is bound for a card; None for any other."""

        def estimate() -> float | None:
            with suppress(Failure):
                if self._builders and isinstance(code, str):
                    job = partial(jobs.estimate_us, problem, code, self.target)
                    return self._builders.call(job, None)
            return None

        return self._threads.submit(estimate)

    def _samples(self, problem: Problem) -> bool:
        return self.target.backend == "emulator" and is_sampled(problem)

    def certify(self, problem: Problem, code: Code, knobs: Knobs) -> Future[Outcome]:
        """A winner's extra checks. Its `knobs` say where the tiles' edges are."""
        chip = known_chip(self.target.chip)
        others = _OTHER_DEVICE_CORES if self.target.is_timed else 1  # an interpreter has one
        has_fixed_m = isinstance(code, UserSource) and code.has_fixed_m
        checks = winner_checks(problem, knobs, chip.cores if chip else others, has_fixed_m)
        if self._samples(problem):
            checks = [replace(check, keep=False) for check in trial_checks(problem)] + checks
        return self._threads.submit(self._run, jobs.validate, problem, code, checks)

    def compare(self, problem: Problem, variants: Sequence["Code | None"]) -> Future[list[Outcome]]:
        """Times the finalists interleaved on one card, and validates them again afterwards.

        None stands for the vendor's library.
        """
        return self._threads.submit(self._compare, problem, variants)

    def close(self) -> None:
        """Ends the workers at once. Unfinished futures are cancelled, or raise MachineError."""
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._resources.close()
        self._threads.shutdown()

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(
        self,
        task: Callable[[Problem, jobs.Built, Sequence[Check]], Outcome],
        problem: Problem,
        code: Code,
        checks: Sequence[Check],
    ) -> Outcome:
        try:
            built = self._build(code, checks)
            return self._runners.call(partial(task, problem, built, checks), problem)
        except Failure as failure:
            return Outcome.of(failure)

    def _compare(self, problem: Problem, variants: Sequence["Code | None"]) -> list[Outcome]:
        try:
            checks = trial_checks(problem)
            built = [None if v is None else self._build(v, checks) for v in variants]
            return self._runners.call(partial(jobs.compare, problem, built), problem)
        except Failure as failure:
            if len(variants) == 1:
                return [Outcome.of(failure)]
        # Each runs alone, to find who is to blame; then the others are compared without it.
        outcomes = [self._compare(problem, [variant])[0] for variant in variants]
        sound = [index for index, outcome in enumerate(outcomes) if outcome.ok]
        if 1 < len(sound) < len(variants):
            again = self._compare(problem, [variants[index] for index in sound])
            for index, outcome in zip(sound, again, strict=True):
                outcomes[index] = outcome
        return outcomes

    def _build(self, code: Code, checks: Sequence[Check]) -> jobs.Built:
        if isinstance(code, Failure):
            raise code
        if not (self._builders and isinstance(code, str | UserSource)):
            return code, None
        job = partial(jobs.build, code, checks, self.target)
        return code, self._builders.call(job, None)


def _host(
    devices: Sequence[int] | None, ray: str | None, workers: int | None, room: int | None
) -> Host:
    if not ray:
        return Host(devices, workers, room)
    if devices:
        raise UserError("Give either devices or a Ray cluster: Ray deals out its own cards.")
    try:
        from autotune.runner.cluster import Cluster
    except ImportError as error:
        raise UserError(
            f'A Ray cluster needs `pip install "ascend-autotune[ray]"`: {error}'
        ) from None
    return Cluster(ray, workers)
