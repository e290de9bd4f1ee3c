import re
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft7Validator

from autotune.config import SearchOptions, load, reader
from autotune.config.schema import config_schema
from autotune.space.options import options_of
from tests.config.test_reader import CLEAN

ROOT = Path(__file__).parents[2]
SHIPPED = [
    ROOT / "autotune/config/starter.yaml",
    *sorted(ROOT.glob("configs/*.yaml")),
    *sorted(ROOT.glob("examples/*.yaml")),
]


def is_valid(text):
    return Draft7Validator(config_schema()).is_valid(yaml.safe_load(text))


def test_it_is_a_valid_schema():
    Draft7Validator.check_schema(config_schema())


def test_it_has_the_readers_keys():
    schema = config_schema()
    assert set(schema["properties"]) == set(reader.KEYS)
    assert set(schema["definitions"]["search"]["properties"]) == set(options_of(SearchOptions))
    assert set(schema["definitions"]["problem"]["properties"]) == set(reader.PROBLEM_KEYS)


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.name)
def test_shipped_configs_pass_both(path, tmp_path, monkeypatch):
    for variable, folder in re.findall(r"\$(\w+)([\w/.-]*)", path.read_text()):  # others' headers
        monkeypatch.setenv(variable, str(tmp_path))
        Path(f"{tmp_path}{folder}").mkdir(parents=True, exist_ok=True)
    assert load(path).problems
    assert is_valid(path.read_text())


@pytest.mark.parametrize(
    ("clean", "typed", "valid"),
    [
        ("dtype: int8", "DType: torch.Half", True),
        ("Ascend910B3", "910b3", True),
        ("n: 4096", "n: '4_096', relu: yes, count: 2", True),
        ("[511]", "split_tails|peel_init", True),
        ("space:\n  block_M", "kernel: mine.py:gemm\nspace:\n  TILE", True),
        ("block_M", "TILE", False),
        ("trials", "trails", False),
        ("search", "serach", False),
        ("dtype: int8", "dtype: int4", False),
        ("dtype: int8", "dtype: int32", False),
        ("n: 4096", "n: 0", False),
        ("n: 4096", "n: many", False),
        ("n: 4096, ", "", False),
        ("[511]", "[1024]", False),
        ("[16, 64, 128]", "[0]", False),
        ("Ascend910B3", "Ascend910B9", False),
        ("backend: auto", "backend: gpu", False),
    ],
)
def test_schema_and_reader_agree(tmp_path, clean, typed, valid):
    text = CLEAN.replace(clean, typed)
    (tmp_path / "mine.py").touch()
    (tmp_path / "job.yaml").write_text(text)
    assert is_valid(text) == valid
    if valid:
        load(tmp_path / "job.yaml")
    else:
        with pytest.raises(ValueError, match=r"job\.yaml"):
            load(tmp_path / "job.yaml")
