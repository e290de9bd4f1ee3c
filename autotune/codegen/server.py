"""A generator process: one JSON request per line of stdin, one reply per line of stdout."""

import json
import os
import sys
from importlib import metadata
from pathlib import Path


def use_apache_tvm(callers_path: list[str]) -> None:
    """Takes the caller's import path, less every folder that holds another project's `tvm`."""
    ours = {
        Path(str(found.locate_file("")))
        for found in metadata.distributions(name="apache-tvm", path=callers_path)
    }
    sys.path[:] = [
        folder
        for folder in callers_path
        if Path(folder) in ours or not Path(folder, "tvm").exists()
    ]
    sys.path.append(str(Path(__file__).parents[2]))
    # CANN's own settings would point apache-tvm at the wrong library.
    for name in [name for name in os.environ if name.startswith("TVM_")]:
        del os.environ[name]
    sys.modules["torch"] = None  # type: ignore[assignment]  # optional for TVM, and slow to load


def answer(request: str) -> dict[str, str]:
    try:
        from autotune.codegen.source import kernel_source
        from autotune.space import Problem, Schedule
        from autotune.space.legality import check

        problem, schedule, chip = json.loads(request)
        return {"source": kernel_source(check(Problem(**problem), Schedule(**schedule), chip))}
    except ImportError as error:
        return {"error": f"{error}; generating needs the package's dependencies (apache-tvm)"}
    except Exception as error:
        return {"error": f"{type(error).__name__}: {error}"}


def main() -> None:
    use_apache_tvm(json.loads(sys.argv[1]))
    replies, sys.stdout = sys.stdout, sys.stderr  # a library's chatter is not a reply
    try:
        for request in sys.stdin:
            print(json.dumps(answer(request)), file=replies, flush=True)
    except BrokenPipeError:
        os._exit(0)  # the caller is gone


if __name__ == "__main__":
    main()
