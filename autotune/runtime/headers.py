"""The headers that a user's Ascend C includes, found with no compiler, since look-up has none.

A variant is compiled against a copy of these and no others. So a winner's key covers all that was
compiled, an edit during a search spoils no trial, and a node of a cluster needs no shared files.
"""

import functools
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from autotune.home import build_dir, digest, home_name
from autotune.space import Problem

_SUFFIXES = (".h", ".hh", ".hpp", ".hxx", ".cuh", ".inc", ".inl", ".tpp")
# Conditions are not followed: a knob may choose either branch. A macro may hold a header's name,
# and in a Python file the quotes may be escaped.
_NAMED = re.compile(
    r"""(?:\#[ \t]*(?:include\w*[ \t]*\\?|define[ \t]+\w+[ \t]+)|__has_include\s*\(\s*)
    ["<]([^"<>\\\n]+)""",
    re.VERBOSE,
)
_COMPUTED = re.compile(r"#include[ \t]+\w")
# The emulator's header of such a name stands in for the vendor's, and includes the rest of those.
_MATMUL = re.compile(r"(lib|adv_api)/matmul")
_MATMUL_HEADER = "include/adv_api/matmul/matmul.h"
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)


def read_source(path: str) -> str:
    """The same text whatever its line ends. Only comments are likely to hold another encoding."""
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        return file.read()


class Headers(NamedTuple):
    folders: tuple[str, ...]  # in the order in which they are searched
    files: dict[str, str]  # each one's text by its absolute path, in the order of finding

    def contents(self) -> list[tuple[str, str]]:
        """What stays the same when the folders move."""
        return [(os.path.basename(path), text) for path, text in self.files.items()]

    def write(self, root: str) -> None:
        """Each at its own path under `root`, so that they find each other as before."""
        for folder in {*self.folders, *map(os.path.dirname, self.files)}:
            os.makedirs(root + folder, exist_ok=True)
        for path, text in self.files.items():
            with open(root + path, "w", encoding="utf-8") as file:
                file.write(text)

    def copied(self) -> str:
        """The root of their copy in the build folder, which all variants and workers share."""
        from tempfile import TemporaryDirectory

        root = build_dir() / "headers" / digest(self)[:16]
        if not root.exists():
            root.parent.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(dir=root.parent) as scratch:
                self.write(draft := os.path.join(scratch, "draft"))
                try:
                    os.rename(draft, root)
                except OSError:
                    if not root.exists():  # else another worker was first
                        raise
        return str(root)


def with_own_paths(message: str) -> str:
    """A compiler's message, which names the copies, as if it had read the user's files."""
    return re.sub(re.escape(str(build_dir() / "headers")) + "/[0-9a-f]{16}", "", message)


class HeaderFinder:
    """Reads each file once, so all that it finds is of one moment. `folders` are real paths."""

    def __init__(self, folders: Sequence[str]) -> None:
        self._folders = tuple(dict.fromkeys(folders))
        self._exists = functools.cache(os.path.isfile)
        self._read: dict[str, tuple[str, list[str]]] = {}

    def included_by(self, text: str, others: Iterable[str] = ()) -> Headers:
        """For a text that lies in the first folder, and the headers at the paths `others`."""
        files: dict[str, str] = {}
        paths = [*self._named_in(text, self._folders[0]), *others]
        for path in paths:  # it grows
            if (place := os.path.normpath(path)) not in files:
                if place not in self._read:
                    header = read_source(path)
                    self._read[place] = header, self._named_in(header, os.path.dirname(path))
                files[place], more = self._read[place]
                paths += more
        return Headers(self._folders, files)

    def _named_in(self, text: str, folder: str) -> list[str]:
        """Every file that a name may mean, so the rules of precedence stay the compiler's."""
        places, names = dict.fromkeys((folder, *self._folders)), _NAMED.findall(text)
        names += [_MATMUL_HEADER] if any(map(_MATMUL.match, names)) else []
        paths = (os.path.join(place, name) for name in names for place in places)
        found = list(filter(self._exists, paths))
        return found + headers_in(folder) if _COMPUTED.search(text) else found


def with_vendor_root(folders: Sequence[str]) -> list[str]:
    """The vendor's Matmul names its headers from the folder above `include`, and users name that
    folder, `include`, or `include/adv_api`."""
    above = (os.path.normpath(os.path.join(each, up)) for each in folders for up in ("..", "../.."))
    roots = (each for each in above if os.path.isfile(os.path.join(each, _MATMUL_HEADER)))
    return list(dict.fromkeys([*folders, *roots]))


def headers_in(folder: str) -> list[str]:
    paths = (os.path.join(folder, name) for name in sorted(os.listdir(folder)))
    return [path for path in paths if path.lower().endswith(_SUFFIXES) and os.path.isfile(path)]


def headers_under(folders: Iterable[str]) -> Iterator[str]:
    """At any depth, but for our own copies of them."""
    seen = {os.path.realpath(ours) for ours in (home_name(), build_dir())}
    for top in folders:
        for folder, inner, _ in os.walk(top, followlinks=True):
            if (real := os.path.realpath(folder)) in seen:
                inner.clear()
                continue
            seen.add(real)
            inner[:] = sorted(name for name in inner if name[0] != ".")
            yield from headers_in(folder)


def mentions(texts: Iterable[str], name: str) -> bool:
    """Whether any has this identifier outside its comments."""
    word = re.compile(rf"\b{re.escape(name)}\b")
    return any(name in text and word.search(_COMMENT.sub(" ", text)) for text in texts)


def size_macros(problem: Problem) -> dict[str, int]:
    return {"AUTOTUNE_M": problem.m, "AUTOTUNE_N": problem.n, "AUTOTUNE_K": problem.k}


def uses_m(text: str, headers: Headers, macros: Mapping[str, object]) -> bool:
    """Whether it has M compiled in through `size_macros`."""
    return mentions([text, *headers.files.values(), *map(str, macros.values())], "AUTOTUNE_M")
