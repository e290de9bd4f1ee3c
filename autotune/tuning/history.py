"""What a search learns from the recorded searches of other problems."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from autotune.search.history import CONTEXTS, distance
from autotune.tuning.record import Knobs, Record, Study


def context_of(study: Study) -> Study:
    """Differs between any two studies, so that the sampler never mixes their time scales."""
    return replace(study, id="", name="")


def history_for(record: Record, study: Study) -> Iterator[tuple[Study, Knobs, float | None]]:
    """The trials of the most similar other studies: nearby shapes, and this one's estimates."""
    others = [s for s in record.studies() if s.kernel == study.kernel and s.id != study.id]
    others.sort(key=lambda other: distance(context_of(study), context_of(other)))
    tried = ((other, trials) for other in others if (trials := record.trials(other)))
    for other, trials in islice(tried, CONTEXTS):
        context = context_of(other)
        for trial in trials:
            yield context, trial.config, trial.outcome.time_us
