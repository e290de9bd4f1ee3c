import os

import pytest

from autotune import Problem
from autotune.runner.hosts import Host
from autotune.runner.job import Settings, room_for_workers
from autotune.space.options import parse_devices


def test_devices_are_ranges_and_numbers():
    assert parse_devices("6, 0-3,2") == [0, 1, 2, 3, 6]


@pytest.mark.parametrize("text", ["7-0", "0,,1", "0-99999999999", "-1", ""])
def test_bad_devices_are_quoted_beside_an_example(text):
    with pytest.raises(ValueError, match=f"0-3,6, got '{text}'"):
        parse_devices(text)


def test_workers_are_as_many_as_memory_holds_unless_the_user_says(monkeypatch):
    monkeypatch.setattr(os, "sysconf", {"SC_PHYS_PAGES": 2**21, "SC_PAGE_SIZE": 4096}.get)
    small, large = (Problem(m=m, n=32768, k=64, dtype="int8") for m in (1, 32768))

    assert (room_for_workers([small]), room_for_workers([small, large])) == (8, 1)
    assert len(Host(None, None, room=1).emulators(Settings("emulator"))) == 1
    assert len(Host(None, 3, room=1).emulators(Settings("emulator"))) == 3
    with pytest.raises(ValueError, match=r"65536x32768x64 .* needs 8.2 GiB .* has 8.0 GiB"):
        room_for_workers([small, Problem(m=65536, n=32768, k=64, dtype="int8")])
