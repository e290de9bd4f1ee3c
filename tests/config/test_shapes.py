import pytest

from autotune import Problem
from autotune.config import load

OTHER_TOOLS = (
    "q_dtype_w torch.float8_e4m3fn,B 8,transA 1,TB T,type bfloat16,op NT,num_experts 8,"
    "a_t true,opB T,a_type i8_r,A bf16:column,偏置 是,w_bits 4,"
    "has_bias yes,layuot_b col,数据类型 int8,beta 1,activation gelu,"
    "weight_nz True,b_row_major false,use_int8_w8a8 1,b_order col,allow_tf32 True,wtype i4,"
    "scheme W8A8-dynamic,uplo U"
)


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
        "M\uff0cN\uff0cK\n16\uff0c4096,1024\n",
        "M N  K\n16 4096  1024\n",
        "# Shapes\n\n| **M** | N | K |\n|--:|:-:|---|\n| 16 | `4096` | 1,024 |\n\nThat is all.\n",
        "M,N,K,B,transA,x-dtype,stage\n16,4096,1024,1,N,fp16,decode\nM,N,K\n",
        'M,N,K,note\n16,4096,1024,"two\nlines\uff0c 1, or more"\n',
        "| M | N | K |\n|16|4096|1024|\n| **Total** | | |\n\nCards:\n| chip | GiB |\n| B3 | 64 |\n",
        "M\tN\tid\tno\tK\n16\t4096\t7\t001\t1024\n",
        "sep=;\n m ; n ; k \n16;4\u00a0096;1 024\n",
    ],
)
@pytest.mark.filterwarnings("ignore:.*(ignoring|skipping)")
def test_a_table_as_it_is_saved(read, text):
    assert [entry.problem for entry in read(text)] == [Problem(m=16, n=4096, k=1024, dtype="int8")]


def test_cells_override_the_config_and_other_columns_are_reported(read):
    with pytest.warns(UserWarning, match="ignoring the columns time_us"):
        first, second = read("Name,M,N,K,dtype,Count,time_us\nup,1,2,3,bf16,7,1.5\n,4,5,6,,,\n")
    assert (first.problem.dtype, first.weight, first.names) == ("bf16", 7, ("up",))
    assert (second.problem.dtype, second.weight, second.names) == ("int8", 1, ())


def test_a_csv_alone_is_a_config(tmp_path):
    (tmp_path / "Shapes.CSV").write_text("m,n,k\n1,2,3\n")
    with pytest.warns(UserWarning, match="assuming fp16"):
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
        ("M,N,K,count\n16,4,096,512\n", "shapes.csv:2: 4,096 looks like one number"),
        ('M,N,K\n"64,128",1,1\n', "give each M a row"),
        ("M,N,K,\n16,14,336,512\n", "4 cells under a header of 3"),
        ('M,N,K,name\n1,2,3,a\n1,2,3,"b\n4,5,6,c\n', "shapes.csv:3: a quote is not closed"),
        ('M\tN\tK\tnote\n1\t2\t3\t"a\n4\t4,096\t6.0\tb\n', "a quote is not closed"),
        ("M,N,K,count\n16,4096,14,336\n", "k: 14,336 may be one number or two"),
        ("M,N,K\n1,2,3\n".encode("utf-16-le").decode(), "save it as UTF-8"),
        ('M,N,K,note\n1,2,3,"a\n4,5,6,b"\n', "a quote is not closed"),
        *(
            (f"M,N,K,{name}\n1,2,3,{cell}\n", f"column '{name.lower()}'.*Rename it")
            for name, cell in map(str.split, OTHER_TOOLS.split(","))
        ),
    ],
    ids=lambda text: text[:30],
)
@pytest.mark.filterwarnings("ignore:.*ignoring")
def test_a_fault_names_its_line(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


@pytest.mark.parametrize(("name", "m"), [("#1", "4"), ("#1 up", "4.0")])
def test_columns_without_their_underscores_and_numbered_rows_are_read(read, name, m):
    with pytest.warns(UserWarning, match="skipping the row '#old'"):
        [entry] = read(f"name,M,N,K,OutDtype,scale\n{name},1,2,3,bf16,channel\n#old,{m},5,6\n")
    assert (entry.names, entry.problem.out_dtype) == ((name,), "bf16")


@pytest.mark.parametrize(
    ("name", "encoding", "text"),
    [
        ("a.csv", "gbk", "name,M,N,K,dtype\r\n注意力投影,1,2,3,int8\r\n"),
        ("a.txt", "utf-16", "name\tM\tN\tK\tdtype\r\n注意力投影\t1\t2\t3\tint8\r\n"),
        ("a.TSV", "utf-8", "name\tM\tN\tK\tdtype\n注意力投影\t1\t2\t3\tint8\n"),
        ("a.md", "utf-8", "name | M | N | K | dtype\n-|-|-|-|-\n注意力投影 | 1 | 2 | 3 | int8\n"),
        ("a.txt", "gbk", "problems: {name: 注意力投影, m: 1, n: 2, k: 3, dtype: int8}"),
        ("a.yaml", "utf-16", "problems: {name: 注意力投影, m: 1, n: 2, k: 3, dtype: int8}"),
    ],
)
def test_files_from_chinese_windows(tmp_path, name, encoding, text):
    (tmp_path / name).write_bytes(text.encode(encoding))
    [entry] = load(tmp_path / name).problems
    assert (entry.names, entry.problem) == (("注意力投影",), Problem(m=1, n=2, k=3, dtype="int8"))


def test_a_table_of_weights_takes_its_m_from_the_config(tmp_path):
    (tmp_path / "layers.txt").write_text("name,N,K,dtype\nup,64,32,int8\n")
    (tmp_path / "job.yaml").write_text("problems: {csv: layers.txt, m: [1, 16]}")
    config = load(tmp_path / "job.yaml")
    assert [entry.problem.shape for entry in config.problems] == ["1x64x32", "16x64x32"]
    assert config.files == (tmp_path / "job.yaml", tmp_path / "layers.txt")
