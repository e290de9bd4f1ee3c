import shutil

import pytest

from autotune.tuning.tracker import STORE


@pytest.fixture(scope="package")
def empty_store(tmp_path_factory):
    """Setting one up takes seconds, so each test gets a copy."""
    path = tmp_path_factory.mktemp("mlflow") / STORE
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        patch.chdir(path.parent)
        from mlflow import MlflowClient

        MlflowClient(f"sqlite:///{path}")
    return path


@pytest.fixture
def client(empty_store, home):
    from mlflow import MlflowClient

    home.mkdir()
    return MlflowClient(f"sqlite:///{shutil.copy(empty_store, home)}")


def runs_of(client, *kinds, name="test"):
    experiment = client.get_experiment_by_name(name)
    runs = client.search_runs([experiment.experiment_id]) if experiment else []
    return [run for run in runs if not kinds or run.data.tags["kind"] in kinds]
