"""CPU seconds to propose a trial over a GEMM's whole space, with few and with many recorded."""

import random
import statistics
import time
from dataclasses import replace

from autotune import Problem, sample_schedules
from autotune.kernels.variants import GeneratedVariants
from autotune.runner.job import Target
from autotune.search import SAMPLERS, Search
from autotune.search.hints import CONTEXTS
from autotune.space import DEFAULT_CHIP
from autotune.space.schedule import Knobs
from autotune.tuning.record import Study

PROBLEM = Problem(m=1024, n=4096, k=4096, dtype="int8", layout_b="col")
STUDY = Study("", "", PROBLEM, Target("emulator", DEFAULT_CHIP, "emulator"), None, "")
PROPOSALS = 30


def main() -> None:
    variants, rng = GeneratedVariants(PROBLEM, DEFAULT_CHIP, {}), random.Random(0)
    guidance = variants.guidance()

    def time_us(study: Study, config: Knobs) -> float:
        return float(guidance["prior"](study, config)) * rng.lognormvariate(0, 0.05)

    configs = [variants.for_sampler(each.to_dict()) for each in sample_schedules(PROBLEM, 1000)]
    others = [replace(STUDY, problem=replace(PROBLEM, m=16 << i)) for i in range(CONTEXTS)]
    history = [(study, config, time_us(study, config)) for study in others for config in configs]
    print("sampler  recorded  set-up  median  slowest")
    for sampler in SAMPLERS:
        for recorded, earlier in ((0, []), (1000, history)):
            started = time.process_time()
            search = Search(
                variants.knobs, sampler=sampler, context=STUDY, history=earlier, **guidance
            )
            for config in configs[:recorded]:
                search.tell(config, time_us(STUDY, config))
            set_up, took = time.process_time() - started, []
            for _ in range(PROPOSALS):
                started = time.process_time()
                asked = search.ask()
                took.append(time.process_time() - started)
                assert asked
                search.tell(asked, time_us(STUDY, asked))
            figures = (set_up, statistics.median(took), max(took))
            print(f"{sampler:8} {recorded:8}", *(f"{figure:7.3f}" for figure in figures))


if __name__ == "__main__":
    main()
