"""The command line."""

import atexit
import errno
import gc
import importlib
import signal
import sys
from typing import NoReturn

import click

from roofproof.commands.starting import look_over
from roofproof.spec.errors import BadInputError
from roofproof.streams import guard_streams
from roofproof.text import printable

COMMANDS = (
    "check",
    "sanitize",
    "laws",
    "explore",
    "model",
    "serve",
    "train",
    "context",
    "latency",
    "cost",
    "bench",
)
FAILED, BAD_INPUT = 1, 2
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


class _Commands(click.Group):
    """Imports only the command that is run: `check` needs torch, and sizing must start fast."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"roofproof.commands.{cmd_name}").command
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, arguments = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:  # that is the shell, completing a word
            look_over(command, arguments)
        return name, command, arguments


class _Stopped(KeyboardInterrupt):
    """A signal to stop is taken as Ctrl-C is, so that reports are written and folders removed."""

    def __init__(self, number: int) -> None:
        self.number = number


def _stop(number: int, _: object) -> NoReturn:
    signal.signal(number, signal.SIG_IGN)  # a second one would cut the clean-up short
    raise _Stopped(number)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="roofproof", prog_name="roofproof")
def roofproof() -> None:
    """Verifies the calculators and kernels that LLM systems are planned with, and sizes models.

    Exit status: 0 success, 1 a law failed, a fault was found, a claim was refuted or a time or
    count regressed, 2 bad input or a failed write, 141 the output's pipe was closed.
    """


def main(arguments: list[str] | None = None) -> NoReturn:
    if arguments is None:  # the process is ours, and collecting garbage slows a short command
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        atexit.register(_skip_the_last_collection)
        guard_streams()
        for name in ("SIGTERM", "SIGHUP"):
            if hasattr(signal, name) and signal.getsignal(signal.Signals[name]) == signal.SIG_DFL:
                signal.signal(signal.Signals[name], _stop)
    try:
        sys.exit(roofproof.main(arguments, "roofproof", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(BAD_INPUT)
    except click.ClickException as error:
        _refuse(error.format_message())
    except BadInputError as error:
        _refuse(str(error))
    except click.Abort as error:
        sys.exit(128 + getattr(error.__cause__, "number", signal.SIGINT))
    except Exception as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            _refuse(f"cannot write {error.filename or 'a file'}: {error.strerror}")

        import traceback

        traceback.print_exc()
        click.echo("Error: the traceback above is a bug in roofproof.", err=True)
        sys.exit(FAILED)


def _skip_the_last_collection() -> None:
    if "triton" not in sys.modules:  # whose bindings would list each of their objects as a leak
        gc.freeze()


def _refuse(message: str) -> NoReturn:
    click.echo(f"Error: {printable(' '.join(message.split()))}", sys.stderr)
    sys.exit(BAD_INPUT)
