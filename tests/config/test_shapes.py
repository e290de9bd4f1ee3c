import pytest

from autotune import Problem
from autotune.config import load


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "shapes.csv").write_bytes(text.encode())
        (tmp_path / "job.yaml").write_text("problems: [{csv: shapes.csv, dtype: int8}]")
        return load(tmp_path / "job.yaml").problems

    return read


@pytest.mark.parametrize(
    "text",
    [
        "M,N,K\n16,4096,1024\n",
        "\ufeffk;n;m\r\n1024;4096;16\r\n;;\r\n",
        "M\tN\tK\r16\t4096\t1024",
        'Layers of the model\n\n"M", "N", "K",\n# decode\n16, "4,096", 1024.0,\n',
        "# M,N,K\n1.600000e+01,4.096000e+03,1.024E+03\n",
        ",M,N,K\n0,16,4096,1024\nTotal,16,4096,2048\n",
        "```csv\nM,N,K\n16,4096,1024\n```\n",
        "sep=;\n m ; n ; k \n16;4\u00a0096;1 024\n",
    ],
)
def test_a_table_as_it_is_saved(read, text):
    assert [entry.problem for entry in read(text)] == [Problem(m=16, n=4096, k=1024, dtype="int8")]


def test_cells_override_the_config_and_other_columns_are_reported(read):
    with pytest.warns(UserWarning, match="ignoring the columns time_us"):
        first, second = read("Name,M,N,K,dtype,Count,time_us\nup,1,2,3,bf16,7,1.5\n,4,5,6,,,\n")
    assert (first.problem.dtype, first.weight, first.names) == ("bf16", 7, ("up",))
    assert (second.problem.dtype, second.weight, second.names) == ("int8", 1, ())


def test_a_csv_alone_is_a_config(tmp_path):
    (tmp_path / "Shapes.CSV").write_text("m,n,k\n1,2,3\n")
    config = load(tmp_path / "Shapes.CSV")
    assert (config.name, config.problems[0].problem) == ("Shapes", Problem(m=1, n=2, k=3))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("M,N\n1,2\n", "shapes.csv: found no header row"),
        ("M,N,K\n", "has no row under its header"),
        ("M,N,K,m\n1,2,3,4\n", "shapes.csv:1: duplicate column 'm'"),
        ("M,N,K\n1,2,3\n1,,3\n", "shapes.csv:3: this problem has no n"),
        ("M,N,K\n16,4,096,1024\n", "shapes.csv:2: 4 cells under a header of 3"),
        ("M;N;K\n16;4.096;1\n", "shapes.csv:2: n: expected a whole number, got '4.096'"),
        ("M,N,K\n#N/A,1,1\n", "m: expected a whole number"),
        ("name,M,N,K\n\x1b[32mup,1,1,1\n", "name: .* control code"),
        ("M,N,K\n16,1.31E+05,1\n", "n: expected a whole number"),
        ("M,N,K\n" + "1,1,1\n" * 10_001, "limit of 10,000 problems"),
    ],
    ids=range(10),
)
def test_a_fault_names_its_line(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)
