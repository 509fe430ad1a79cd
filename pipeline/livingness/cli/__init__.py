"""The `livingness` command's process: its environment, signal handling and exit status."""

import atexit
import gc
import os
import signal
import socket
import sys
import threading
import time
import warnings

from livingness import interrupts
from livingness.errors import LivingnessError, redact_text

INTERRUPTED_EXIT_STATUS = 130
GC_THRESHOLD = 500_000
"""Above the number of objects that importing the libraries creates. Collecting those takes a fifth of a small job."""
RESEND_DELAY_SECONDS = 0.01
FORCED_EXIT_SECONDS = 18.0
"""Time after a signal at which the process exits without further cleanup."""
EXIT_HANDLER_GRACE_SECONDS = 1.0
_received_signals: list[int] = []


def main() -> None:
    """Run the command in `sys.argv` and exit. It installs signal handlers, so use it only as an entry point."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Idle OpenBLAS threads spin on the cores that tasks need.
    gc.set_threshold(GC_THRESHOLD)
    handled_signals: list[int] = [signal.SIGTERM]  # Batch schedulers end a job with it.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # A shell's background job ignores it.
        handled_signals.append(signal.SIGINT)
    for number in handled_signals:
        signal.signal(number, _handle_signal)
    _start_exit_watchdog(handled_signals)
    # A daemon may close either stream, and Python then has None for it.
    sys.stdout, sys.stderr = (stream or open(os.devnull, "w") for stream in (sys.stdout, sys.stderr))  # noqa: SIM115
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    exit_status = 1

    @atexit.register
    def exit_if_interrupted() -> None:
        """Runs after the libraries' exit handlers. Finalization may block, and the watchdog cannot run during it."""
        if _received_signals:
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(exit_status)

    exit_status = _run_and_get_exit_status()
    if _received_signals:
        # Python now joins all threads and runs the exit handlers, any of which may wait for an unresponsive server.
        sys.unraisablehook = lambda unraisable: None
        signal.signal(_received_signals[0], signal.default_int_handler)
        interrupts.SignalRepeater().start(_received_signals[0], EXIT_HANDLER_GRACE_SECONDS)
    for number in set(handled_signals) - set(_received_signals[:1]):
        signal.signal(number, signal.SIG_DFL)  # No handler remains that would catch an exception.
    gc.freeze()  # Finalization would traverse all objects several times.
    sys.exit(exit_status)


def _start_exit_watchdog(signal_numbers: list[int]) -> None:
    """Exit `FORCED_EXIT_SECONDS` after one of `signal_numbers`, even if native code keeps its handler from running."""
    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    signal.set_wakeup_fd(sender.detach(), warn_on_full_buffer=False)

    def wait_and_exit() -> None:
        while receiver.recv(1)[0] not in signal_numbers:
            pass
        time.sleep(FORCED_EXIT_SECONDS)
        os._exit(INTERRUPTED_EXIT_STATUS)

    threading.Thread(target=wait_and_exit, name="livingness-exit-watchdog", daemon=True).start()


def _handle_signal(number: int, frame: object) -> None:
    _received_signals.append(number)
    sys.unraisablehook = _resend_dropped_interrupt
    raise KeyboardInterrupt


def _resend_dropped_interrupt(unraisable: sys.UnraisableHookArgs) -> None:
    """Resend, from a timer, an interrupt that Python dropped in a finalizer. Raising it in this hook would drop it too.

    Any other error comes from an object that the signal left partly initialized, and is suppressed, as warnings are.
    """
    if unraisable.exc_type is KeyboardInterrupt:
        threading.Timer(RESEND_DELAY_SECONDS, signal.raise_signal, _received_signals[-1:]).start()


def _run_command() -> None:
    try:
        from livingness.cli.commands import app  # Imported after the signal handlers are installed.

        with interrupts.limit_shutdown_time():
            app(prog_name="livingness")
    finally:
        if _received_signals:
            warnings.simplefilter("ignore")


def _run_and_get_exit_status() -> int:
    try:
        _run_command()
    except SystemExit as exit_request:
        return int(exit_request.code or 0)
    except KeyboardInterrupt:
        return INTERRUPTED_EXIT_STATUS
    except Exception as error:
        if _received_signals:  # An interrupted import may raise a different error.
            return INTERRUPTED_EXIT_STATUS
        if isinstance(error, LivingnessError):
            print(f"Error: {error}", file=sys.stderr)
            return error.exit_status
        if os.environ.get("LIVINGNESS_TRACEBACK"):
            raise
        cause = redact_text(f"{type(error).__name__}: {error}")
        print(f"Error: {cause}. Set LIVINGNESS_TRACEBACK=1 to see where.", file=sys.stderr)
        return 1
    return 0
