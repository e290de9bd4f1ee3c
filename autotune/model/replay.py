"""Replays a recorded trace through the C++ half of the model, and reports an estimate."""

import ctypes
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field, fields
from typing import NamedTuple

from autotune.errors import Failure
from autotune.model.constants import Constants, active_constants
from autotune.space.chip import Chip
from autotune.space.problem import ACTIVATIONS

TIMELINE_LIMIT = 300_000  # spans; a viewer opens that many in seconds

_L2_STATES = ("cold", "warm", "served")  # in the order of machine.h
# In the order of trace.h.
_PIPES = ("scalar", "mte2", "mte1", "cube", "fixpipe", "vector", "mte3")
_OPS = ("read GM", "write GM", "load L0A", "load L0B", "load table", "move", "Mmad", "vector")

# By reported name. The vector cores' pipes start with "vector", and the rest are the cube core's.
PIPE_JOBS = {
    "scalar": "loops, addresses and issue",
    "mte2": "GM to L1",
    "mte1": "L1 to L0",
    "cube": "multiplies",
    "fixpipe": "L0C to GM",
    "vector_scalar": "loops, addresses and issue",
    "vector_mte2": "GM to UB",
    "vector": "scales, sums and casts",
    "vector_mte3": "UB to GM",
}


class Span(NamedTuple):
    """One instruction's stay on its pipe."""

    block: int
    vector_core: int | None
    pipe: str
    op: str
    line: int
    start_us: float
    duration_us: float


@dataclass(frozen=True)
class Estimate:
    """A modelled time, never a measured one."""

    time_us: float
    busy_us: dict[str, float]  # per pipe, mean over the cores that ran
    busiest_us: dict[str, float]  # per pipe, on the core where it is busiest
    launch_us: float
    blocks: int
    instructions: int
    gm_bytes: int  # moved between the cores and global memory
    hbm_bytes: int  # of those, what L2 did not hold
    roofline_us: float | None = None  # of the problem; a trace alone does not know it
    notes: tuple[str, ...] = ()  # where no published measurement backs this estimate
    timeline: tuple[Span, ...] = field(default=(), repr=False)  # if asked for


class _Totals(ctypes.Structure):
    _fields_ = (
        ("time_us", ctypes.c_double),
        ("launch_us", ctypes.c_double),
        ("mean_busy_us", ctypes.c_double * len(_PIPES) * 2),
        ("most_busy_us", ctypes.c_double * len(_PIPES) * 2),
        ("gm_bytes", ctypes.c_double),
        ("hbm_bytes", ctypes.c_double),
        ("blocks", ctypes.c_int64),
        ("instructions", ctypes.c_int64),
        ("spans", ctypes.c_int64),
    )


class _Span(ctypes.Structure):
    _fields_ = (
        ("start_us", ctypes.c_double),
        ("duration_us", ctypes.c_double),
        *((name, ctypes.c_int32) for name in ("block", "vector_core", "pipe", "op", "line")),
    )


_Machine = ctypes.c_double * (4 + len(fields(Constants)))


class Trace:
    """The instructions of one launcher call. Takes ownership of a `timing::Trace*`.

    `sizes` has the bytes of each of the launcher's buffers by name, in their order.
    """

    def __init__(self, library: ctypes.CDLL, pointer: int, sizes: Mapping[str, int]) -> None:
        fresh = [nbytes * (name in ACTIVATIONS) for name, nbytes in sizes.items()]
        self._activations = (ctypes.c_int64 * len(fresh))(*fresh)
        self._pointer = ctypes.c_void_p(pointer)
        self._replay = library.autotune_replay
        self._replay.restype = ctypes.c_bool
        weakref.finalize(self, library.autotune_free_trace, self._pointer)

    def estimate(
        self,
        chip: Chip,
        l2: str = "cold",
        constants: Constants | None = None,
        timeline: bool = False,
    ) -> Estimate:
        sizes = (chip.cores, chip.mhz, chip.l2_mib * 2**20, chip.hbm_bytes_per_us)
        machine = _Machine(*sizes, *astuple(constants or active_constants()))
        spans = (_Span * (TIMELINE_LIMIT if timeline else 0))()
        totals = _Totals()
        results = ctypes.byref(totals), spans, ctypes.c_int64(len(spans))
        if not self._replay(
            self._pointer, machine, _L2_STATES.index(l2), self._activations, *results
        ):
            raise Failure("timing_error", "its pipes wait for each other for ever")
        return Estimate(
            time_us=totals.time_us,
            busy_us=_by_pipe(totals.mean_busy_us),
            busiest_us=_by_pipe(totals.most_busy_us),
            launch_us=totals.launch_us,
            blocks=totals.blocks,
            instructions=totals.instructions,
            gm_bytes=int(totals.gm_bytes),
            hbm_bytes=int(totals.hbm_bytes),
            timeline=tuple(map(_span, spans[: totals.spans])),
        )


def _by_pipe(times: Sequence[Sequence[float]]) -> dict[str, float]:
    """Leaves out the kind of core that did nothing."""
    return {
        name: own[_PIPES.index(name.removeprefix("vector_"))]
        for name in PIPE_JOBS
        if any(own := times[name.startswith("vector")])
    }


def _span(raw: _Span) -> Span:
    vector_core = raw.vector_core if raw.vector_core >= 0 else None
    what = (_PIPES[raw.pipe], _OPS[raw.op], raw.line)
    return Span(raw.block, vector_core, *what, raw.start_us, raw.duration_us)
