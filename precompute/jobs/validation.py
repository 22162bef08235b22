"""Validate run options from any source against the fields of `Request`."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from mcqa_core.errors import UserError
from mcqa_core.prompts.style import PromptStyle
from precompute import arguments
from precompute.jobs import request

_VALIDATORS: dict[object, Any] = {
    bool: arguments.Boolean,
    int: arguments.Integer,
    float: arguments.Number,
    str: arguments.Text,
    Path: arguments.ExpandedPath,
    request.ModelPath: arguments.PathText,
    request.DeviceName: arguments.Device,
    request.Precision: arguments.PrecisionName,
    request.Labels: arguments.LabelText,
    request.Columns: dict[arguments.Text, arguments.Text],
}
"""By a field's type. Any other type, such as an enum, has pydantic's default validation."""


def validate_options(options: Mapping[str, Any], allowed_names: Collection[str]) -> dict[str, Any]:
    """Converts values to the types of their fields, and drops those that are `None`."""
    validated = {}
    for name, value in options.items():
        if name not in allowed_names:
            choices = ", ".join(allowed_names)
            raise UserError(f"There is no option {name!r} here. Choose from: {choices}.")
        if value is not None:
            value_type = request.get_value_type(request.OPTIONS[name])
            validator = _VALIDATORS.get(value_type, value_type)
            validated[name] = arguments.validate_value(name, value, validator)
    return validated


def create_request(options: Mapping[str, Any]) -> request.Request:
    return request.Request(**validate_options(options, request.OPTIONS))


def create_prompt_style(options: Mapping[str, Any]) -> PromptStyle:
    """Ignores the `options` that are `None`, or are not fields of `PromptStyle`."""
    names = [name for name in PromptStyle.model_fields if options.get(name) is not None]
    try:
        style = PromptStyle(**{name: options[name] for name in names})
    except ValidationError as error:
        raise UserError(f"The prompt cannot be built: {arguments.get_reason(error)}.") from error
    style.check_fields()
    return style
