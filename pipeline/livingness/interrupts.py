"""Deferral of Ctrl-C and SIGTERM to a safe point, and a deadline on the shutdown that follows.

Python raises KeyboardInterrupt between any two bytecodes of the main thread. Within threading, an import or llvmlite,
it can be lost, turn into another error, or leave a lock held permanently.
"""

import _thread
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

InterruptCheck = Callable[[], None]
"""Raises the deferred interrupt, if there is one. It may be called from any thread."""

GRACE_SECONDS = 10.0
"""Time after an interrupt in which running tasks can finish and cleanup can block."""
REPEAT_INTERVAL_SECONDS = 0.5
MAX_REPEAT_COUNT = 40


class SignalRepeater:
    """Sends a signal to the main thread repeatedly. Each one ends the blocking call that the thread is in."""

    def __init__(self) -> None:
        self.has_fired = False
        self.is_stopped = False

    def start(self, signal_number: int, delay_seconds: float) -> None:
        """Safe in a signal handler, unlike `threading.Thread.start`, which takes locks."""
        _thread.start_new_thread(self._repeat_signal, (signal_number, delay_seconds))

    def _repeat_signal(self, signal_number: int, delay_seconds: float) -> None:
        time.sleep(delay_seconds)
        for _ in range(MAX_REPEAT_COUNT):
            if self.is_stopped:
                return
            self.has_fired = True
            if hasattr(signal, "pthread_kill"):
                signal.pthread_kill(threading.main_thread().ident or 0, signal_number)
            else:
                signal.raise_signal(signal_number)
            time.sleep(REPEAT_INTERVAL_SECONDS)


class _DeadlineHandler(partial[None]):
    """A signal handler installed by `limit_shutdown_time`."""


class _DeferringHandler(partial[None]):
    """A signal handler installed by `defer_interrupts`."""


@contextmanager
def _wrap_handlers(handler_type: type[partial[None]], wrapper: Callable[..., None]) -> Iterator[None]:
    """Route SIGINT and SIGTERM through `wrapper(handler, number, frame)`, unless an enclosing block already does."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    with ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM) if is_main_thread else ():
            handler = signal.getsignal(number)
            if callable(handler) and not isinstance(handler, (handler_type, _DeferringHandler)):
                stack.callback(signal.signal, number, handler)
                signal.signal(number, handler_type(wrapper, handler))
        yield


@contextmanager
def limit_shutdown_time() -> Iterator[None]:
    """Leave the block soon after an interrupt, whatever it waits for. Wrap each entry point in this.

    `GRACE_SECONDS` after a signal's handler first raises, the signal is repeated until the block exits. That abandons
    one blocking call at a time, so cleanup that does not block still runs. Nested blocks have no effect.
    """
    repeater = SignalRepeater()
    interrupts: list[BaseException] = []

    def handle_signal(handler: Callable[..., Any], number: int, frame: Any) -> None:
        if repeater.is_stopped and repeater.has_fired:
            return
        try:
            handler(number, frame)
        except BaseException as error:
            if not interrupts:
                interrupts.append(error)
                repeater.start(number, GRACE_SECONDS)
            raise

    with _wrap_handlers(_DeadlineHandler, handle_signal):
        try:
            yield
        except Exception:
            if interrupts:  # A cleanup step that fails must not replace the interrupt.
                raise interrupts[0] from None
            raise
        finally:
            repeater.is_stopped = True


@contextmanager
def defer_interrupts() -> Iterator[InterruptCheck]:
    """Raise a signal handler's exception at the end of the block, and from the yielded check on any thread.

    A second signal is not deferred, and `limit_shutdown_time` sends one. Nested blocks have no effect.
    """
    raised: list[BaseException] = []

    def handle_signal(handler: Callable[..., Any], *arguments: Any) -> None:
        try:
            handler(*arguments)
        except BaseException as error:
            if raised:
                raise
            raised.append(error)

    def check_interrupt() -> None:
        if raised:
            raise raised[0]

    try:
        with limit_shutdown_time(), _wrap_handlers(_DeferringHandler, handle_signal):
            yield check_interrupt
    finally:
        check_interrupt()
