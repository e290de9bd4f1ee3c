"""One problem's search: what its exploring, blaming and deciding share."""

from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from dataclasses import dataclass, field, replace
from threading import Thread
from typing import TypeVar

from autotune.kernels.variants import Variant, Variants
from autotune.runner.pool import Pool
from autotune.space.schedule import Knobs
from autotune.tuning.record import Record, Study, Trial

T = TypeVar("T")


@dataclass
class Task:
    study: Study
    variants: Variants
    pool: Pool
    record: Record
    stop: Future[None]  # done once the search is to start nothing new
    notes: list[str] = field(default_factory=list)
    disqualified: list[Trial] = field(default_factory=list)  # as finalists
    suspects: dict[int, None] = field(default_factory=dict)  # the masks that were to blame so far

    def wait(self, job: Future[T]) -> T:
        """The job's result, or CancelledError if the search stops first."""
        either: list[Future[object]] = [job, self.stop]  # type: ignore[list-item]
        wait(either, return_when=FIRST_COMPLETED)
        if not job.done():
            job.cancel()
            raise CancelledError
        return job.result()

    def build(self, config: Knobs) -> Variant:
        """As `wait`, since a user's function that makes the text may hang."""
        job: Future[Variant] = Future()
        job.set_running_or_notify_cancel()

        def work() -> None:
            try:
                job.set_result(self.variants.build(config))
            except Exception as error:
                job.set_exception(error)

        Thread(target=work, daemon=True).start()  # a pool's thread would hold up the exit
        return self.wait(job)

    def trials_in_space(self) -> list[Trial]:
        """The recorded variants that the configured space holds, each under a config from it."""
        trials = self.record.trials(self.study)
        named = [*self.record.repeats(self.study), *((t.config, t.digest) for t in trials)]
        configs = {digest: config for config, digest in named if self.variants.contains(config)}
        return [replace(t, config=configs[t.digest]) for t in trials if t.digest in configs]

    def baseline(self, must_pass: bool = False) -> Trial | None:
        found = (trial for trial in self.record.trials(self.study) if trial.is_baseline)
        return next((trial for trial in found if trial.outcome.ok or not must_pass), None)
