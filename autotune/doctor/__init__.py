"""`autotune doctor`: what is installed, what to fix, and whether a card agrees with us.

It imports neither torch nor TVM, since either may be what is broken.
"""

import os
import platform
import re
import statistics
import tempfile
import traceback
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from autotune.errors import UserError, is_our_bug
from autotune.home import home_dir
from autotune.runtime import bisheng
from autotune.runtime.toolchain import DRIVER_INFO, KERNEL_PACKAGES, find_cann, installed, listed
from autotune.space import DEFAULT_CHIP, Problem, Schedule, find_chip
from autotune.version import GENERATOR, VERSION

if TYPE_CHECKING:
    from autotune.runner.pool import Pool

DISTRIBUTION = "ascend-autotune"
# On x86-64, torch-npu asks for the +cpu build of torch, which PyPI does not have.
_TORCH = "pip install torch=={} --index-url https://download.pytorch.org/whl/cpu"

REPORT_VERSION = 1
# Only these go into a file that is meant to be shared.
_REPORTED_VARIABLES = re.compile(r"ASCEND_\w+|ACL_\w+|TASK_QUEUE_ENABLE|CXX")


@dataclass(frozen=True)
class Finding:
    topic: str
    state: Literal["ok", "absent", "fix"]  # absent: not there, and not needed
    detail: str


def probe(topic: str, look: Callable[[], str]) -> Finding:
    try:
        return Finding(topic, "ok", look())
    except Exception as error:  # whatever it is, reporting it is this command's job
        told = traceback.format_exc() if is_our_bug(error) else str(error)
        return Finding(topic, "fix", told or repr(error))


def examine(has_card: bool) -> Iterator[Finding]:
    system = f"Python {platform.python_version()}, {platform.platform()}"
    yield Finding("autotune", "ok", f"{VERSION}, generator {GENERATOR}, on {system}")
    yield probe("home", _home)
    yield probe("packages", _core_packages)
    yield probe("emulator", _emulator)
    extras = installed([*KERNEL_PACKAGES, "ray"])
    yield Finding("extras", "ok" if extras else "absent", listed(extras) or "no torch and no ray")
    if has_card or "torch-npu" in extras:
        yield probe("torch-npu", lambda: _torch_npu(extras))
    if has_card or find_cann():
        yield probe("CANN", _cann)
    else:
        yield Finding("CANN", "absent", "not found; a search without a card does not need it")
    if (driver := Path(DRIVER_INFO)).exists():
        yield probe("driver", lambda: driver.read_text(encoding="utf-8").split()[0])


def _home() -> str:
    try:
        home_dir().mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=home_dir()).close()
    except OSError as error:
        raise UserError(
            f"{home_dir()} cannot be written ({error.strerror}): set AUTOTUNE_HOME to a folder "
            "that can."
        ) from None
    return str(home_dir())


def _core_packages() -> str:
    required = [line for line in metadata.requires(DISTRIBUTION) or () if "extra ==" not in line]
    names = [re.split(r"[^\w-]", line)[0] for line in required]
    found = installed(names)
    if missing := [name for name in names if name not in found]:
        raise UserError(f"Look-up works, but a search needs more: pip install {' '.join(missing)}")
    return listed(found)


def _emulator() -> str:
    from autotune.api import validate

    problem = Problem(m=17, n=40, k=100, dtype="int8")
    checked = validate(problem, Schedule(block_m=16, block_n=32, block_k=32, l1_k=64))
    if not checked.ok:
        raise UserError(checked.reason)
    return f"a kernel was generated, built with {os.environ.get('CXX') or 'c++'} and found right"


def _torch_npu(versions: dict[str, str]) -> str:
    if "torch-npu" not in versions:
        raise UserError(
            "It is not installed. With the release X that goes with your CANN, run "
            f"`{_TORCH.format('X')}` and then `pip install torch-npu==X`."
        )
    wanted, found = (
        re.split(r"\.post|\.dev|rc|\+", versions.get(name, "none"))[0]
        for name in ("torch-npu", "torch")
    )
    if wanted != found:
        raise UserError(
            f"torch-npu {versions['torch-npu']} needs torch {wanted}, not {found}: "
            f"{_TORCH.format(wanted)}"
        )
    if not os.environ.get("ASCEND_HOME_PATH"):
        raise UserError(
            "Without CANN's environment it makes `import torch` fail: run `source set_env.sh`, "
            "or set TORCH_DEVICE_BACKEND_AUTOLOAD=0."
        )
    return f"{versions['torch-npu']} matches torch"


def _cann() -> str:
    bisheng.check_compiler()
    cann = bisheng.require_cann()
    return f"{cann.version} in {cann.root}; {cann.bisheng} builds a kernel"


def run_checks(has_card: bool, device: int, say: Callable[[str], None]) -> dict[str, Any]:
    """Tells each finding as it is made, and returns them all as one report."""
    findings: list[Finding] = []
    suite: dict[str, Any] = {"chip": None, "conformance": [], "probes": []}

    def note(found: Iterable[Finding]) -> None:
        for finding in found:
            findings.append(finding)
            say(f"{finding.state:<7}{finding.topic:<13}{finding.detail}")

    note(examine(has_card))
    states = {finding.topic: finding.state for finding in findings}
    if not has_card:
        note([Finding("card", "absent", "none found; searches will give estimates")])
        if {states[topic] for topic in ("home", "packages", "CANN")} == {"ok"}:
            note(_try_suite(None, suite, say))
    elif "fix" in states.values():
        note([Finding("card", "fix", "found, but not tried until the above is fixed")])
    else:
        note(_try_card(device, suite, say))
    return {
        "version": REPORT_VERSION,
        "generator": GENERATOR,
        "ok": all(finding.state != "fix" for finding in findings),
        "card": has_card,
        "findings": [asdict(finding) for finding in findings],
        "environment": {k: v for k, v in os.environ.items() if _REPORTED_VARIABLES.fullmatch(k)},
        **suite,
    }


def _try_card(device: int, suite: dict[str, Any], say: Callable[[str], None]) -> Iterator[Finding]:
    from autotune.runner.pool import Pool

    try:
        pool = Pool("npu", devices=[device])
    except UserError as error:
        yield Finding("card", "fix", str(error))
        return
    with pool:
        suite["chip"] = pool.target.chip
        yield Finding("card", "ok", f"{pool.target.chip} passes a known-good kernel")
        yield probe("library", lambda: _library(pool))
        yield from _try_suite(pool, suite, say)


def _library(pool: "Pool") -> str:
    problem = Problem(m=16, n=256, k=256, dtype="int8", layout_b="nz", scale="channel")
    if not (outcome := pool.compare(problem, [None]).result()[0]).ok:
        raise UserError(outcome.reason)
    return "it casts weights to NZ, and multiplies by them"


def _try_suite(
    pool: "Pool | None", suite: dict[str, Any], say: Callable[[str], None]
) -> Iterator[Finding]:
    """Without a card's pool, the kernels are only built."""
    from autotune.doctor import conformance, probes

    chip = find_chip(pool.target.chip if pool else DEFAULT_CHIP)
    parts: dict[str, Any] = {
        "conformance": [*conformance.suite()],
        "probes": [*probes.probes(chip)],
    }
    for topic, cases in parts.items():
        for row in conformance.run(pool, cases) if pool else conformance.build(cases):
            suite[topic].append(row)
            say(_line(row))
        yield _summary(topic, suite[topic])


def _line(row: dict[str, Any]) -> str:
    start = f"  {row['name']:<32}"
    if row["status"] != "ok":
        return f"{start}{row['status']}: {row['reason']}"
    if not row["measured_us"]:
        return f"{start}built"
    times = f"{row['measured_us']:9.1f} µs measured{row['estimated_us']:9.1f} µs estimated"
    return f"{start}{times}  {row['reason']}".rstrip()


def _summary(topic: str, rows: list[dict[str, Any]]) -> Finding:
    if failed := [row["name"] for row in rows if row["status"] != "ok"]:
        detail = f"{len(failed)} of {len(rows)} kernels failed ({', '.join(failed)})"
        return Finding(topic, "fix", f"{detail}. Please report this, with the file.")
    if not rows[0]["measured_us"]:
        return Finding(topic, "ok", f"all {len(rows)} kernels compile and link; none has run")
    ratio = statistics.median(row["measured_us"] / row["estimated_us"] for row in rows)
    verdict = "ran" if topic == "probes" else "are right"
    detail = f"all {len(rows)} kernels {verdict}; the median measured / estimated is {ratio:.2f}"
    return Finding(topic, "ok", detail)
