"""Derive a command's options from the fields of `Request`."""

from collections.abc import Callable
from dataclasses import MISSING
from inspect import Parameter, Signature, signature
from typing import Annotated, Any

import typer

from mcqa_core.errors import UserError
from precompute.jobs.request import OPTIONS, Columns, format_flag, get_value_type


def add_request_options(*names: str) -> Callable[[Any], Any]:
    """Decorates a command, which gets the options `names` in its last parameter, `**options`."""

    def decorate(command: Any) -> Any:
        *declared, _ = signature(command).parameters.values()
        command.__signature__ = Signature([*declared, *map(_create_parameter, names)])
        return command

    return decorate


def _create_parameter(name: str) -> Parameter:
    option = OPTIONS[name]
    is_columns = (value_type := get_value_type(option)) is Columns
    info = typer.Option(
        *([format_flag(name)] if option.default is False else []),  # it needs no --no-NAME
        help=option.metadata["help"],
        rich_help_panel=option.metadata["panel"],
        metavar=option.metadata.get("metavar"),
        case_sensitive=False,
        callback=parse_columns if is_columns else None,
    )
    cli_type = list[str] if is_columns else getattr(value_type, "__value__", value_type)
    annotation: Any = Annotated[cli_type | None, info]
    default = Parameter.empty if option.default is MISSING else option.default
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def parse_columns(pairs: list[str] | None) -> dict[str, str]:
    """Turn `--column ROLE=NAME` arguments into a mapping from role to name."""
    columns: dict[str, str] = {}
    for pair in pairs or []:
        role, equals, name = pair.partition("=")
        role, name = role.strip().lower(), name.strip()
        if not equals:
            raise UserError(f"--column takes ROLE=NAME, as in question=prompt, not '{pair}'.")
        if role in columns and role not in ("options", "passage"):
            raise UserError(f"--column names the {role} twice. Keep one.")
        columns[role] = f"{columns[role]},{name}" if role in columns else name
    return columns
