"""Finds CANN and the cards. The cache look-up calls this, so it only reads a file or two."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

# Where the 9.x and the 8.x installers put it, for root and for other users.
_DEFAULT_ROOTS = (
    "/usr/local/Ascend/cann",
    "/usr/local/Ascend/ascend-toolkit/latest",
    "~/Ascend/cann",
    "~/Ascend/ascend-toolkit/latest",
)
_COMPILER_DIRS = ("bin", "compiler/ccec_compiler/bin")


@dataclass(frozen=True)
class Cann:
    root: Path
    version: str  # as the vendor spells it: 8.3.RC1, 9.1.0

    @property
    def release(self) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"\d+", self.version)[:2]))

    @property
    def bisheng(self) -> Path | None:
        """This install's own compiler before the PATH's, which may be another version's."""
        folders = [*(self.root / name for name in _COMPILER_DIRS), *map(Path, os.get_exec_path())]
        found = (folder / "bisheng" for folder in folders)
        return next((path for path in found if os.access(path, os.X_OK)), None)


def find_cann() -> Cann | None:
    """The install that set_env.sh selected; without that, the one in a default place."""
    selected = os.environ.get("ASCEND_HOME_PATH") or os.environ.get("ASCEND_TOOLKIT_HOME")
    for name in [selected] if selected else _DEFAULT_ROOTS:
        root = Path(os.path.expanduser(name))  # noqa: PTH111 (Path's raises without a home)
        info = root / f"{os.uname().machine}-linux" / "ascend_toolkit_install.info"
        try:
            version = re.search(r"^version=(\S+)", info.read_text(encoding="utf-8-sig"), re.M)
        except OSError:
            continue
        if version:
            return Cann(root, version[1])
    return None


def card_nodes() -> list[Path]:
    """The driver's device files, which show a card even where CANN or torch_npu is broken."""
    return sorted(Path("/dev").glob("davinci[0-9]*"))
