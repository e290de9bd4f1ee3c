import os
import threading

import pytest
from hypothesis import HealthCheck, settings

from autotune.runtime.toolchain import card_present
from tests import wheels

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("card") and not card_present():
        pytest.skip("needs an Ascend card")


@pytest.fixture(scope="session", autouse=True)
def session_environment(request, tmp_path_factory):
    """Builds the emulator once for all tests, and keeps them out of the user's own stores."""
    with pytest.MonkeyPatch.context() as patch:
        build = os.environ.get("AUTOTUNE_BUILD_DIR") or request.config.cache.mkdir("emulator")
        patch.setenv("AUTOTUNE_BUILD_DIR", str(build))
        patch.setenv("AUTOTUNE_HOME", str(tmp_path_factory.mktemp("home")))
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        # Fetching these can take minutes, in which the other tests can run.
        if any(item.path.name == "test_plugin.py" for item in request.session.items):
            for fetch in (wheels.vllm_folder, wheels.triton_ascend_folder):
                threading.Thread(target=fetch).start()
        yield


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    path = tmp_path / "home"
    monkeypatch.setenv("AUTOTUNE_HOME", str(path))
    return path
