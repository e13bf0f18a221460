"""The command line: parse the options, call one workflow, and turn errors into exit codes."""

import gc
import io
import os
import sys
from collections.abc import Sequence

from neuropvs.errors import NeuropvsError, UsageError

IO_ERROR = 74
OUT_OF_MEMORY = 71
INTERRUPTED = 130


def run(arguments: Sequence[str]) -> int:
    """Run a command and return its exit code. A user's mistake prints one message and no traceback."""
    from cyclopts import CycloptsError

    from neuropvs.cli.commands import dispatch

    try:
        dispatch([str(argument) for argument in arguments])
    except CycloptsError as error:
        error.verbose = False
        message, code = f"{error} See neuropvs --help.", UsageError.exit_code
    except NeuropvsError as error:
        message, code = str(error), error.exit_code
    except OSError as error:
        message, code = (
            f"{error}. Check the disk's free space and permissions, then give the same command again.",
            IO_ERROR,
        )
    except MemoryError:
        message, code = (
            "Out of memory. Give a smaller --memory-gb, so that the matrix streams from disk.",
            OUT_OF_MEMORY,
        )
    except KeyboardInterrupt:
        message, code = "Interrupted. Give the same command again to resume.", INTERRUPTED
    else:
        return 0
    print(f"neuropvs: error: {message}", file=sys.stderr)
    return code


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A cluster's locale may be ASCII.
    # Arrow's own allocator reserves a gigabyte, which counts against ulimit -d and -v.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    # Imports make millions of lasting objects, which the collector would walk again and again, and once more at exit.
    gc.set_threshold(50_000)
    code = run(sys.argv[1:])
    gc.freeze()
    sys.exit(code)
