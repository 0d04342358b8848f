"""A first look at a command line, before click checks its values and may refuse them."""

import contextlib
from collections import Counter
from typing import Any

import click

from roofproof.spec.errors import BadInputError

_OUTPUTS = ("html", "junit", "summary", "save", "write_known")


def look_over(command: click.Command, arguments: list[str]) -> None:
    if "-h" in arguments or "--help" in arguments:
        return  # before parsing, which would make click keep a help option that has no -h
    lenient = click.Context(command, resilient_parsing=True, ignore_unknown_options=True)
    given: dict[str, Any]
    given, _, in_order = command.make_parser(lenient).parse_args([*arguments])
    if command.name == "check":
        from roofproof.commands.project import projects_files

        with contextlib.suppress(BadInputError):  # the command itself says what is wrong with it
            given = projects_files() | given
    if given.keys() & {*_OUTPUTS}:
        from roofproof.commands.outputs import prepare_outputs

        prepare_outputs(str(command.name), given)
    _refuse_repeats(in_order)


def _refuse_repeats(in_order: list[click.Parameter]) -> None:
    """click would keep the last value, and drop the others in silence."""
    for option, times in Counter(in_order).items():
        if times == 1 or not isinstance(option, click.Option) or option.multiple:
            continue
        if option.secondary_opts or not option.is_flag:  # a plain flag has only the one value
            names = " or ".join([option.opts[0], *option.secondary_opts])
            raise BadInputError(f"{names} is given {times} times; give it once")
