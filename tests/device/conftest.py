import pytest

from tests import standin


@pytest.fixture(scope="session")
def cann_environment(tmp_path_factory):
    return standin.install(tmp_path_factory.mktemp("Ascend") / "cann")


@pytest.fixture(scope="module")
def module_with_card(cann_environment, tmp_path_factory):
    """For a pool that several tests share."""
    with pytest.MonkeyPatch.context() as patch:
        standin.activate(patch, cann_environment)
        yield


@pytest.fixture
def with_card(cann_environment, monkeypatch):
    """Processes started from here on find the stand-in CANN and its card."""
    standin.activate(monkeypatch, cann_environment)
