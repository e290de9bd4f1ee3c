import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
from functools import partial
from pathlib import Path

import pytest

from autotune.child import Child, deadline
from autotune.errors import Failure, InternalError, MachineError
from autotune.runner.hosts import WorkerGroup
from autotune.runner.job import Target

B3 = Target("npu", "Ascend910B3", "9.0.0")


def hang_holding_the_interpreter(limit_s):
    with deadline(limit_s, "sleeping"):
        ctypes.PyDLL(None).sleep(600)


def crash():
    print("last words")
    ctypes.string_at(0)


def fail(status):
    raise Failure(status, "planted")


def report(target, broken=None):
    if broken and broken.exists():
        raise MachineError("the card is broken")
    return target


def break_card(broken):
    broken.touch()
    fail("crash")


def is_running(pid):
    stat = Path(f"/proc/{pid}/stat")
    try:
        return stat.read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def ends(pid):
    return any(not is_running(pid) or time.sleep(0.05) for _ in range(200))


@pytest.fixture
def worker():
    worker = Child(partial(report, B3), {})
    yield worker
    worker.close()


@pytest.mark.parametrize(
    ("job", "status", "reason", "replaced"),
    [
        (crash, "crash", r"\(Segmentation fault\): last words", True),
        (partial(os._exit, 0), "crash", "exit status 0", True),
        (partial(hang_holding_the_interpreter, 0.2), "timeout", "0.2 s of sleeping", True),
        (partial(fail, "crash"), "crash", "planted", True),
        (partial(fail, "wrong"), "wrong", "planted", False),
    ],
)
def test_a_failure_costs_one_job(worker, job, status, reason, replaced):
    first = worker.call(os.getpid)
    with pytest.raises(Failure, match=reason) as caught:
        worker.call(job)
    assert caught.value.status == status
    assert (worker.call(os.getpid) != first) == replaced
    assert is_running(first) != replaced


def test_a_bug_of_ours_comes_back_with_its_traceback_and_is_no_failure(worker):
    with pytest.raises(InternalError, match=r"(?s)Traceback.*ZeroDivisionError"):
        worker.call(partial(divmod, 1, 0))
    assert worker.call(os.getpid)


def test_no_job_is_blamed_for_a_worker_that_died_idle(worker):
    pid = worker.call(os.getpid)
    os.kill(pid, signal.SIGKILL)
    os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)  # all its threads, and it is not reaped
    assert worker.call(os.getpid) != pid


def test_a_schedulers_warning_is_not_held_against_the_job(worker):
    pid = worker.call(os.getpid)
    worker.call(partial(os.kill, pid, signal.SIGTERM))
    assert worker.call(os.getpid) == pid


def test_a_full_disk_is_not_the_variants_fault(worker):
    with pytest.raises(MachineError, match="No space left"):
        worker.call(partial(Path("/dev/full").write_text, "x"))


def test_what_a_worker_prints_goes_to_stderr_and_is_bounded(worker, capfd):
    worker.call(partial(print, "x" * 10**6, "end"))
    out, err = capfd.readouterr()
    assert not out and err.endswith("end\n") and len(err) < 10_000


def test_a_worker_outlives_the_thread_that_started_it(worker):
    pids = []
    thread = threading.Thread(target=lambda: pids.append(worker.call(os.getpid)))
    thread.start()
    thread.join()
    assert pids == [worker.call(os.getpid)]


UNGUARDED_SCRIPT = """
import os, sys
from functools import partial
from autotune.child import Child
from tests.runner.test_worker import hang_holding_the_interpreter
worker = Child(os.getpid, {})
sleeper = "__import__('subprocess').Popen(['sleep', '600']).pid"
print(worker.start(), worker.call(partial(eval, sleeper)), flush=True)
try:
    worker.call(partial(hang_holding_the_interpreter, 600))
except KeyboardInterrupt:
    pass
"""


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_a_hung_worker_and_its_children_end_quietly_with_their_parent(ending):
    with subprocess.Popen(
        [sys.executable, "-c", UNGUARDED_SCRIPT],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        cwd=Path(__file__).parents[2],
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as parent:
        pids = [int(pid) for pid in parent.stdout.readline().split()]
        time.sleep(0.2)
        assert len(pids) == 2 and all(map(is_running, pids))
        os.killpg(parent.pid, ending)
        assert parent.communicate() == (b"", b"")
    assert all(map(ends, pids))


def test_workers_with_another_target_are_left_out():
    targets = [Target("npu", "Ascend910B3", "8.5.0"), B3, B3]
    members = {f"device {n}": Child(partial(report, each), {}) for n, each in enumerate(targets)}
    with pytest.warns(UserWarning, match="device 0: it is Ascend910B3 with 8.5.0, not .* 9.0.0"):
        group = WorkerGroup(members)
    assert (group.target, group.names) == (B3, ["device 1", "device 2"])
    group.close()


def test_a_job_goes_to_the_worker_that_holds_its_problem():
    group = WorkerGroup({name: Child(partial(report, B3), {}) for name in "ab"})
    first, second = group.call(os.getpid, "first"), group.call(os.getpid, "second")
    assert first != second
    assert [group.call(os.getpid, topic) for topic in ("second", "first")] == [second, first]
    group.close()


def test_a_card_that_stays_broken_is_dropped_and_no_variant_is_blamed(tmp_path):
    marks = [tmp_path / "0", tmp_path / "1"]
    group = WorkerGroup({mark.name: Child(partial(report, B3, mark), {}) for mark in marks})
    with pytest.raises(Failure):
        group.call(partial(break_card, marks[0]), "topic")
    with pytest.warns(UserWarning, match="without 0: the card is broken"):
        assert group.call(os.getpid, "topic")
    with pytest.raises(Failure):
        group.call(partial(break_card, marks[1]), "topic")
    with pytest.raises(MachineError, match=r"No worker is left.*the card is broken"):
        group.call(os.getpid, None)
