"""What holds an estimated kernel back."""

from typing import NamedTuple

from autotune.emulator.constants import Constants
from autotune.emulator.timing import Estimate
from autotune.space import Chip

_FULL = 0.75  # busy for this share of the run, a resource bounds it
_UNEVEN = 1.1

PIPE_JOBS = {
    "scalar": "issues instructions",
    "mte2": "GM to L1",
    "mte1": "L1 to L0",
    "cube": "multiplies",
    "fixpipe": "L0C to GM",
    "vector_scalar": "issues instructions",
    "vector_mte2": "GM to UB",
    "vector": "scales, sums and casts",
    "vector_mte3": "UB to GM",
}


class Bound(NamedTuple):
    name: str  # launch, hbm, l2, a pipe, or waiting
    reason: str


def find_bound(estimate: Estimate, chip: Chip, constants: Constants) -> Bound:
    run_us = estimate.time_us - estimate.launch_us
    if estimate.launch_us > run_us:
        return Bound("launch", "starting the cores takes longer than their work")
    # These come first, since a pipe that waits for memory counts as busy.
    shared_us = {
        "hbm": estimate.hbm_bytes / (chip.hbm_bytes_per_us * constants.hbm_share),
        "l2": estimate.gm_bytes / (chip.mhz * constants.l2_bytes_per_cycle),
    }
    name, needed_us = max(shared_us.items(), key=lambda item: item[1])
    pipe, busy_us = max(estimate.busiest_us.items(), key=lambda item: item[1])
    if needed_us > max(_FULL * run_us, estimate.busiest_us.get("cube", 0)):
        share = f"{needed_us / run_us:.0%}"
        return Bound(name, f"at {name.upper()}'s full rate the bytes take {share} of the run")
    busy = f"{pipe} ({PIPE_JOBS[pipe]}) is busy for {busy_us / run_us:.0%} of the run"
    if busy_us > _UNEVEN * estimate.busy_us[pipe]:
        busy += f" on the busiest core, {estimate.busy_us[pipe] / run_us:.0%} on average"
    if estimate.blocks < chip.cores:
        busy += f"; only {estimate.blocks} of {chip.cores} cores have work"
    if busy_us > _FULL * run_us:
        return Bound(pipe, busy)
    return Bound("waiting", f"the pipes wait for each other; at most, {busy}")
