"""Ctrl-C, wherever it lands."""

import os
import signal
import sys
import traceback
from types import FrameType
from typing import NoReturn

INTERRUPTED = 130
MESSAGE = "Interrupted. Give the same command again to resume."
# Their compiled code calls back into Python, and crashes if that call raises.
CANNOT_BE_INTERRUPTED = ("numba", "llvmlite")
SHOW_CURSOR = b"\x1b[?25h\n"
# Python's own streams may be in the middle of a write when the signal comes.
STDOUT = 1
STDERR = 2


def _leave_at_once() -> NoReturn:
    """As safe as a kill: files appear whole or not at all, and the next run clears what is half written."""
    if os.isatty(STDOUT):
        os.write(STDOUT, SHOW_CURSOR)
    os.write(STDERR, f"neuropvs: error: {MESSAGE}\n".encode())
    os._exit(INTERRUPTED)


def _can_raise_in(frame: FrameType | None) -> bool:
    """Whether an exception is safe here. An import that is cut short may raise anything, or hang."""
    for caller, _ in traceback.walk_stack(frame):
        module = str(caller.f_globals.get("__name__"))
        package = module.split(".")[0]
        if package in CANNOT_BE_INTERRUPTED or module.startswith("importlib._bootstrap"):
            return False
    return True


def _on_interrupt(number: int, frame: FrameType | None) -> None:
    """Stop in good order where that is possible."""
    signal.signal(signal.SIGINT, _on_second_interrupt)
    if _can_raise_in(frame):
        raise KeyboardInterrupt
    _leave_at_once()


def _on_second_interrupt(number: int, frame: FrameType | None) -> None:
    """The user will not wait for the threads to finish their pieces."""
    _leave_at_once()


def _on_unraisable(unraisable: "sys.UnraisableHookArgs") -> None:
    """Python drops an exception that is raised in a finaliser or a callback, and would carry on."""
    if unraisable.exc_type is KeyboardInterrupt:
        _leave_at_once()
    sys.__unraisablehook__(unraisable)


def handle_interrupts() -> None:
    """From now on, Ctrl-C ends the process with one message and its exit code."""
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:  # A background job is meant not to hear it.
        signal.signal(signal.SIGINT, _on_interrupt)
        sys.unraisablehook = _on_unraisable
