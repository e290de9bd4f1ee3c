"""The default sampler."""

from optuna import Study
from optuna.trial import FrozenTrial, TrialState

from autotune.search.lattice import Point
from autotune.search.samplers import UntriedSampler


class GuidedSampler(UntriedSampler):
    def propose(self, study: Study, trial: FrozenTrial) -> Point | None:
        if not study.get_trials(deepcopy=False, states=[TrialState.COMPLETE]):
            return None
        best = self.point(study.best_params)
        near = [point for point in self.lattice.neighbours(best) if point in self.untried]
        return near[self.rng.integers(len(near))] if near else None
