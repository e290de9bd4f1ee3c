"""The stand-in compiler. Its library holds the text, and hands it to the card at each launch."""

import re
import subprocess
import sys
from pathlib import Path

REQUIRED = {"--npu-arch=dav-2201", "-xasc", "-fPIC", "--shared"}
OPTIONAL = re.compile(
    r"-O[023]|-g|-std=c\+\+17|-Wno-(macro-redefined|ignored-attributes)|-[DILl].+"
)

SHIM = """#include <stdint.h>
extern int (*standin_launch)(const char*, void*, int64_t, int, void**);
extern int64_t (*standin_workspace_bytes)(const char*, int64_t);
static const char text[] = {%(text)s, 0};
int gemm_launch(void* stream, int64_t m, %(parameters)s) {
  void* pointers[] = {%(names)s};
  return standin_launch(text, stream, m, sizeof pointers / sizeof *pointers, pointers);
}
"""
SIZER = "int64_t gemm_workspace_bytes(int64_t m) { return standin_workspace_bytes(text, m); }"


def with_headers(text, source, folders):
    """The card has only the text, so the user's headers go into it. CANN's stay as they are."""

    def pasted(match):
        paths = (Path(folder, match[1]) for folder in (Path(source).parent, *folders))
        path = next(filter(Path.is_file, paths), None)
        return with_headers(path.read_text(encoding="utf-8"), path, folders) if path else match[0]

    return re.sub(r'#include ["<](.*)[">]', pasted, text)


def main(arguments):
    output = arguments.pop(arguments.index("-o") + 1)
    arguments.remove("-o")
    [source] = [word for word in arguments if not word.startswith("-")]
    arguments.remove(source)
    for word in arguments:
        if word not in REQUIRED and not OPTIONAL.fullmatch(word):
            return f"bisheng: error: unknown argument: '{word}'"
    if missing := REQUIRED - set(arguments):
        return f"bisheng: error: a shared Ascend C library needs {sorted(missing)}"

    text = Path(source).read_text(encoding="utf-8")
    with (Path(__file__).parents[1] / "compiled.log").open("a") as log:
        print(source, file=log)
    if options := [word for word in arguments if word[:2] == "-D"]:
        text = with_headers(text, source, [word[2:] for word in arguments if word[:2] == "-I"])
        text = "".join(f"#define {word[2:].replace('=', ' ', 1)}\n" for word in options) + text
    launcher = re.search(r'extern "C" int gemm_launch\(([^)]*)\)', text)
    if "standin: refuse" in text or not launcher or "<<<" not in text:
        return f"{source}:1:1: error: the stand-in refuses this text"
    names = [f"p{index}" for index in range(launcher[1].count(",") - 1)]
    shim = SHIM % {
        "text": ",".join(map(str, text.encode())),
        "parameters": ", ".join(f"void* {name}" for name in names),
        "names": ", ".join(names),
    }
    is_left_out = "#ifdef WORKSPACE_BYTES" in text and "#define WORKSPACE_BYTES" not in text
    shim += SIZER if "gemm_workspace_bytes" in text and not is_left_out else ""
    libraries = [word for word in arguments if word[:2] in ("-L", "-l")]
    command = ["cc", "-xc", "-", "-shared", "-fPIC", "-Wl,--no-undefined", "-o", output, *libraries]
    return subprocess.run(command, input=shim, text=True).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
