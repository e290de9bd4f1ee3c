"""int4 on the cube, and the gather that reads its packed scales, against NumPy."""

import numpy as np
import pytest

from tests.emulator.harness import Snippets, to_nz

LOADS = """DataCopy(L1(), A(), 512), DataCopy(L1(8192), B(), %d), ALL;
    LoadData(L0A<int4b_t>(), L1<int4b_t>(), Fractals(2));
    for (int i = 0; i < 2; ++i) LoadDataWithTranspose(
        L0B<int4b_t>(4096 * i), L1<int4b_t>(8192 + 2048 * i), {0, 2, 2, 3, 0});
    ALL; Mmad(L0C<int32_t>(), L0A<int4b_t>(), L0B<int4b_t>(), Product(16, 128, %d)); ALL;
    Fixpipe(C<int32_t>(), L0C<int32_t>(), Rows(16, 128))"""
GATHER = """VECTOR; DataCopy(UB<float>(), A<float>(), 128), ALL; uint64_t kept;
    GatherMask(UB<float>(1024), UB<float>(), uint8_t(%d), false, 0, {1, 2, 8, 0}, kept), ALL;
    DataCopy(C<float>(), UB<float>(1024), kept)"""
PATTERNS = {1: np.s_[::2], 2: np.s_[1::2], 5: np.s_[2::4], 7: np.s_[:]}
SNIPPETS = Snippets(
    {
        "product": LOADS % (4096, 100),
        "odd k": LOADS % (4096, 99),
        "stale row": LOADS % (4096 - 16, 128),
        "stale row past k": LOADS % (4096 - 16, 126),
        "into L0A": "LoadDataWithTranspose(L0A<int4b_t>(), L1<int4b_t>(), {0, 1, 1, 3, 0})",
        **{pattern: GATHER % pattern for pattern in PATTERNS},
    }
)


def packed(matrix):
    return to_nz((matrix[:, ::2] & 15 | matrix[:, 1::2] << 4).astype(np.int8))


@pytest.mark.parametrize(("name", "k"), [("product", 100), ("stale row past k", 126)])
def test_a_transposed_product(name, k):
    rng = np.random.default_rng(0)
    a, b = rng.integers(-8, 8, (16, 128)), rng.integers(-8, 8, (128, 128))
    c = SNIPPETS.run(name, packed(a), packed(b), dtype=np.int32)
    assert np.array_equal(c[: 16 * 128].reshape(16, 128), a[:, :k] @ b[:k])


@pytest.mark.parametrize(
    ("name", "message"),
    [("odd k", "k must be even"), ("stale row", "never written"), ("into L0A", "only into L0B")],
)
def test_what_a_card_cannot_do_is_refused(name, message):
    assert message in SNIPPETS.error(name)


@pytest.mark.parametrize("pattern", PATTERNS)
def test_gather_mask_keeps_its_patterns_elements(pattern):
    values = np.arange(1, 129, dtype=np.float32)
    kept = values[PATTERNS[pattern]]
    assert np.array_equal(SNIPPETS.run(pattern, values)[: len(kept) + 1], [*kept, 0])
