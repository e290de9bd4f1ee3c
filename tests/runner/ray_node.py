"""One node of a real Ray cluster on loopback, in a session that can be killed whole.

Not `ray start`: that always starts an API server, which asks cloud metadata addresses where it
is, even with the dashboard and usage statistics off.
"""

import json
import os
import secrets
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

# Ray reads these when it is imported, so whatever connects runs in a process of its own.
LOOPBACK_ENV = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # or Ray finds its address by a route to 8.8.8.8
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
}
_QUICK_TO_MISS_A_NODE = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 300}


class Node(subprocess.Popen):
    address: str

    def kill_all(self):
        """Each actor has a process group of its own, and would outlive the node's by seconds.

        Our workers follow their actors at once.
        """
        if self.poll() is None:
            os.killpg(self.pid, signal.SIGKILL)
            for pid in (int(entry.name) for entry in Path("/proc").glob("[0-9]*")):
                with suppress(ProcessLookupError):
                    if os.getsid(pid) == self.pid:
                        os.kill(pid, signal.SIGKILL)
            self.wait()


@contextmanager
def ray_node(temp_dir, head=None, cpus=1, resources=None, env=None):
    """Joins `head`, or is the head. `temp_dir` must be short enough to hold Unix sockets."""
    options = {"temp_dir": str(temp_dir), "num_cpus": cpus, "resources": resources}
    options["gcs_address"] = head and head.address
    with Node(
        [sys.executable, __file__, json.dumps(options)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | LOOPBACK_ENV | (env or {}),
        start_new_session=True,
    ) as node:
        try:
            node.address = node.stdout.readline().strip()
            assert node.address.startswith("127.0.0.1:")
            yield node
        finally:
            node.kill_all()


def _serve(options):
    from ray._private import node, parameter

    class QuietNode(node.Node):
        def start_api_server(self, **_):
            pass

    is_head = not options["gcs_address"]
    params = parameter.RayParams(
        **options,
        node_ip_address="127.0.0.1",
        num_gpus=0,
        object_store_memory=80 * 2**20,
        include_dashboard=False,
        include_log_monitor=False,
        no_monitor=True,
        min_worker_port=0,
        max_worker_port=0,
        dashboard_agent_listen_port=0,
        _system_config=_QUICK_TO_MISS_A_NODE if is_head else None,
    )
    started = QuietNode(params, head=is_head)
    print(started.gcs_address, flush=True)
    sys.stdin.read()  # until the test ends


if __name__ == "__main__":
    _serve(json.loads(sys.argv[1]))
