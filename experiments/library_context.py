"""Our estimates beside published timings of the vendor's library on a 910B2, with a cold L2.

An estimate against a measurement is context, not a win. Ours is the best of the analytic ranking's
first four schedules.
"""

from collections import defaultdict
from statistics import geometric_mean

from library_rows import library_rows

from autotune import estimate
from autotune.model.constants import Constants
from autotune.model.ranking import shortlist
from autotune.space.knobs import Space

CHIP = "Ascend910B2"


def main() -> None:
    ratios = defaultdict(list)
    print("published us  estimated us")
    for row in (row for row in library_rows() if row.id.startswith("L")):
        problem, published, source = row.problem, row.time_us, row.source
        schedules = shortlist(Space(problem, CHIP), 4, Constants())
        ours = min(estimate(problem, schedule, CHIP).time_us for schedule in schedules)
        ratios[source].append(ours / published)
        print(f"{published:12.1f}  {ours:12.1f}  {problem}", flush=True)
    for source, each in ratios.items():
        print(
            f"{source}: estimated / published is {geometric_mean(each):.2f} "
            f"over {len(each)} rows, from {min(each):.2f} to {max(each):.2f}"
        )


if __name__ == "__main__":
    main()
