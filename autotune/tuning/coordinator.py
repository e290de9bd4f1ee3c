"""Runs a config's problems on one pool, and stores what comes of each."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from math import ceil
from os import PathLike
from threading import Semaphore

from filelock import FileLock, Timeout

from autotune.cache import Result
from autotune.config import Config, Entry, SearchOptions, load, select
from autotune.errors import UserError
from autotune.home import home_dir
from autotune.runner.job import room_for_workers
from autotune.runner.pool import Pool
from autotune.space.options import parse_devices, whole_number
from autotune.tuning.budget import budgets
from autotune.tuning.conclusion import conclude
from autotune.tuning.display import Display
from autotune.tuning.explore import Exploration
from autotune.tuning.record import Listing, Record, Trial, record_path
from autotune.tuning.task import Task
from autotune.tuning.tracker import Tracker

WORKERS_PER_PROBLEM = 4  # the more trials are under way at once, the less the sampler has learnt
SPARE_TRIALS = 2  # queued behind the running ones, so that one slow trial idles no worker


class Interrupted(KeyboardInterrupt):
    """Ctrl-C. The problems that had started have their best so far in the cache."""

    def __init__(self, results: list[Result]) -> None:
        self.results = results


def tune(
    config: str | PathLike[str] | Config,
    *,
    only: Sequence[str] | str = (),
    devices: Sequence[int] | str | int | None = None,
    ray: str | None = None,
    workers: int | None = None,
    retry_failed: bool = False,
) -> list[Result]:
    """What `autotune search` does, with its progress on stderr. See docs/tuning.md."""
    if not isinstance(config, Config | str | PathLike):
        raise UserError(f"config: expected the path of a config, got {type(config).__name__}")
    config = config if isinstance(config, Config) else load(config)
    is_list = isinstance(only, Iterable) and not isinstance(only, str)
    entries = select(config, [*map(str, only if is_list else filter(None, [only]))]).problems
    devices = None if devices is None else parse_devices(devices)
    workers = None if workers is None else whole_number("workers", workers, 1, 2**16)
    backend = config.kernel.backend(config.backend)
    room = None if ray else room_for_workers(entry.problem for entry in entries)
    with (
        Display(len(entries)) as display,
        _writer(display) as record,
        Tracker() as tracker,
        Pool(backend, config.chip, config.l2, devices, ray, workers, room=room) as pool,
    ):
        if config.backend == "npu" and pool.target.device != "npu":
            raise UserError(f"backend: the config asks for npu, but found only {pool.target.chip}.")
        return Coordinator(config, pool, record, tracker, display, retry_failed).run(entries)


@contextmanager
def _writer(display: Display) -> Iterator[Record]:
    home_dir().mkdir(parents=True, exist_ok=True)
    lock = FileLock(home_dir() / "search.lock")
    try:
        held = lock.acquire(blocking=False)
    except Timeout:
        display.say(f"Another search is using {home_dir()}; waiting for it to end.")
        held = lock.acquire()
    with held, closing(Record(record_path())) as record:
        yield record


@dataclass
class Coordinator:
    """Threads do the work, so that Ctrl-C, which lands in the main one, cuts no step in half."""

    config: Config
    pool: Pool
    record: Record
    tracker: Tracker
    display: Display
    retry_failed: bool = False

    def __post_init__(self) -> None:
        self._stop: Future[None] = Future()
        self._started: list[Future[Result]] = []

    def run(self, entries: Sequence[Entry]) -> list[Result]:
        for study in self.record.studies(unlogged=True):
            self.tracker.update(study)
        config = self.config
        listing = Listing(config.name, self.pool.target, config.kernel.name, config.problems)
        self.record.set_listing(listing)
        self.display.ready(self.pool.target)
        interrupted = self._run_problems(entries)
        if self.tracker.finish():
            self.record.set_all_logged()
        results = [started.result() for started in self._started]
        if interrupted:
            raise Interrupted(results)
        return results

    def _run_problems(self, entries: Sequence[Entry]) -> bool:
        """Returns whether Ctrl-C was pressed. A second one is raised at once."""
        lanes = min(len(entries), ceil(self.pool.slots / WORKERS_PER_PROBLEM))
        width = ceil(self.pool.slots / lanes) + SPARE_TRIALS
        options, turn = budgets(self.config), Semaphore(lanes)
        # A problem gives up its turn after its last trial, and is decided while the next explores.
        with ThreadPoolExecutor(2 * lanes) as threads:
            try:
                for entry in entries:
                    turn.acquire()
                    if self._stop.done():
                        break
                    job = (entry, options[entry.problem], width, turn)
                    self._started.append(threads.submit(self._tune, *job))
                wait(self._started)
            except KeyboardInterrupt:
                self._halt()
                self._wind_down()
                return True
        return False

    def _wind_down(self) -> None:
        try:
            self.display.say("Stopping: caching the best so far. Press Ctrl-C again to quit now.")
            wait(self._started)
        except KeyboardInterrupt:
            self.pool.close()  # fails every job that a thread is waiting for
            raise

    def _halt(self) -> None:
        with suppress(InvalidStateError):
            self._stop.set_result(None)

    def _tune(self, entry: Entry, options: SearchOptions, width: int, turn: Semaphore) -> Result:
        with ExitStack() as ending:
            ending.push(lambda kind, *_: self._halt() if kind else None)
            try:
                task = self._open(entry)
                ending.callback(self.tracker.update, task.study)
                new_trials = self._explore(task, options, width)
            finally:
                turn.release()
            result = conclude(task, entry, new_trials)
            self.display.end(task.study, result)
            return result

    def _open(self, entry: Entry) -> Task:
        target, kernel = self.pool.target, self.config.kernel
        variants = self.config.variants(entry.problem, target.chip)
        key = (entry.problem, target, kernel.name, str(kernel.version))
        study = self.record.open_study(self.config.name, *key)
        if self.retry_failed:
            for trial in self.record.trials(study):
                if not trial.outcome.ok:
                    self.record.remove(trial)
        return Task(study, variants, self.pool, self.record, self._stop)

    def _explore(self, task: Task, options: SearchOptions, width: int) -> int:
        """Returns how many trials it made."""
        made: list[Trial] = []

        def on_trial(trial: Trial) -> None:
            made.append(trial)
            self.tracker.update(task.study, running=True)
            self.display.trial(task.study, trial)

        self.tracker.update(task.study, running=True)
        self.display.begin(task.study, options.trials, task.trials_in_space())
        Exploration(task, options, on_trial).run(width)
        return sum(not trial.is_baseline for trial in made)
