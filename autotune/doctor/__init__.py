"""`autotune doctor`: what is installed, what to fix, and whether a card agrees with us.

It imports neither torch nor TVM, since either may be what is broken.
"""

import os
import platform
import re
import statistics
import tempfile
import traceback
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from importlib import metadata
from pathlib import Path
from typing import Any, Literal

from autotune.errors import UserError, is_our_bug
from autotune.home import home_dir
from autotune.runtime import bisheng
from autotune.runtime.toolchain import KERNEL_PACKAGES, find_cann, installed, listed
from autotune.space import Problem, Schedule
from autotune.version import GENERATOR, VERSION

DISTRIBUTION = "ascend-autotune"
DRIVER_INFO = Path("/usr/local/Ascend/driver/version.info")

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
        yield Finding("CANN", "absent", "not found; only a card needs it")
    if DRIVER_INFO.exists():
        yield probe("driver", lambda: DRIVER_INFO.read_text(encoding="utf-8").split()[0])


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
        raise UserError("It is not installed: pip install the release that goes with your CANN.")
    wanted, found = (
        re.split(r"\.post|\.dev|rc|\+", versions.get(name, "none"))[0]
        for name in ("torch-npu", "torch")
    )
    if wanted != found:
        raise UserError(
            f"torch-npu {versions['torch-npu']} needs torch {wanted}, not {found}: "
            f"pip install torch=={wanted}"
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
    rows: list[dict[str, Any]] = []

    def note(finding: Finding) -> None:
        findings.append(finding)
        say(f"{finding.state:<7}{finding.topic:<13}{finding.detail}")

    for finding in examine(has_card):
        note(finding)
    if not has_card:
        note(Finding("card", "absent", "none found; searches will give estimates"))
    elif any(finding.state == "fix" for finding in findings):
        note(Finding("card", "fix", "found, but not tried until the above is fixed"))
    else:
        for finding in _try_card(device, rows, say):
            note(finding)
    return {
        "version": REPORT_VERSION,
        "ok": all(finding.state != "fix" for finding in findings),
        "card": has_card,
        "findings": [asdict(finding) for finding in findings],
        "environment": {k: v for k, v in os.environ.items() if _REPORTED_VARIABLES.fullmatch(k)},
        "conformance": rows,
    }


def _try_card(
    device: int, rows: list[dict[str, Any]], say: Callable[[str], None]
) -> Iterator[Finding]:
    from autotune.doctor import conformance
    from autotune.runner.pool import Pool

    try:
        pool = Pool("npu", devices=[device])
    except UserError as error:
        yield Finding("card", "fix", str(error))
        return
    with pool:
        yield Finding("card", "ok", f"{pool.target.chip} passes a known-good kernel")
        for row in conformance.run(pool, list(conformance.suite())):
            rows.append(row)
            say(_line(row))
    yield _summary(rows)


def _line(row: dict[str, Any]) -> str:
    if row["status"] != "ok":
        return f"  {row['name']:<22}{row['status']}: {row['reason']}"
    return (
        f"  {row['name']:<22}right{row['measured_us']:9.1f} µs measured"
        f"{row['estimated_us']:9.1f} µs estimated"
    )


def _summary(rows: list[dict[str, Any]]) -> Finding:
    if failed := [row["name"] for row in rows if row["status"] != "ok"]:
        detail = f"{len(failed)} of {len(rows)} kernels failed ({', '.join(failed)})"
        return Finding("conformance", "fix", f"{detail}. Please report this, with the file.")
    ratio = statistics.median(row["measured_us"] / row["estimated_us"] for row in rows)
    detail = f"all {len(rows)} kernels are right; the median measured / estimated is {ratio:.2f}"
    return Finding("conformance", "ok", detail)
