"""What surrounds every run: the thread budget, the cluster and the log."""

import logging
import os
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from logging.handlers import BufferingHandler

from neuropvs import __version__
from neuropvs.errors import CannotCreateError, NeuropvsError
from neuropvs.results.output import WORK_FOLDERS, WRITTEN_FOLDERS, Output, check_apart
from neuropvs.runtime.cluster import on_cluster
from neuropvs.runtime.files import PARTIAL, remove_abandoned
from neuropvs.runtime.threads import usable_cores, use_threads
from neuropvs.workflows.options import Options

log = logging.getLogger("neuropvs")


def open_output(options: Options) -> Output:
    check_apart(options.input, options.output, WRITTEN_FOLDERS)
    check_apart(options.input, options.work_dir, WORK_FOLDERS)
    if os.path.lexists(options.work_dir) and not options.work_dir.is_dir():
        raise CannotCreateError(f"The work folder {options.work_dir} is not a folder. Choose another with --work-dir.")
    return Output(options.output, options.running.overwrite)


@contextmanager
def session(options: Options) -> Iterator[Callable[[Output], None]]:
    """Yield the function that creates OUTPUT. A mistake found before it is called leaves nothing behind."""
    earlier = BufferingHandler(capacity=sys.maxsize)
    n_threads = options.running.n_jobs or usable_cores()

    def tidy() -> None:
        for folder in (options.output, options.output / "logs", options.output / "figures"):
            remove_abandoned(folder.glob(PARTIAL))
        for name in WORK_FOLDERS:
            remove_abandoned((options.work_dir / name).rglob(PARTIAL))

    with ExitStack() as stack:

        def start_writing(output: Output) -> None:
            if options.running.scheduler:
                stack.enter_context(on_cluster(options.running.scheduler))
            output.create()
            stack.enter_context(output.logging(earlier.buffer))
            log.removeHandler(earlier)
            # First to free the disk, and last for what a lost worker left.
            tidy()
            stack.callback(tidy)

        log.addHandler(earlier)
        stack.callback(log.removeHandler, earlier)
        stack.enter_context(use_threads(n_threads))
        log.debug("neuropvs %s on %d threads: %s", __version__, n_threads, shlex.join(sys.argv[1:]))
        try:
            yield start_writing
        except NeuropvsError as error:
            log.debug("Stopped: %s", error)
            raise
        except Exception:
            log.debug("Stopped by an unexpected error.", exc_info=True)
            raise
