"""The types that validate the Python API's arguments, and run options from any source.

A parameter's annotation defines what it accepts. Checks that need a prompt or a model, such as an
index's range, are with the code that has them. This module must not import torch, which a study's
login node does not load.
"""

import inspect
import os
import reprlib
from collections.abc import Callable, Iterable, Mapping
from collections.abc import Set as AbstractSet
from dataclasses import dataclass
from functools import cache, wraps
from typing import Annotated, Any, get_args

import numpy as np
import pandas as pd
from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    InstanceOf,
    PlainValidator,
    StrictStr,
    TypeAdapter,
    ValidationError,
    WrapValidator,
)

from mcqa_core.errors import UserError
from mcqa_core.paths import expand_user_path
from mcqa_core.prompts.formats import FORMATS
from precompute.models.precision import Precision


def validate_arguments[**Parameters, Result](
    function: Callable[Parameters, Result],
) -> Callable[Parameters, Result]:
    """Decorate a method to convert each argument to its annotated type, or raise `UserError`."""

    @cache  # on the first call, as an annotation may name the class that is being defined
    def get_signature() -> inspect.Signature:
        return inspect.signature(function, eval_str=True)

    @wraps(function)
    def call_validated(*args: Any, **kwargs: Any) -> Result:
        signature = get_signature()
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            raise UserError(f"{function.__qualname__}: {error}.") from None
        for name, value in bound.arguments.items():
            if (annotation := signature.parameters[name].annotation) is not signature.empty:
                bound.arguments[name] = validate_value(name, value, annotation)
        return function(*bound.args, **bound.kwargs)

    return call_validated


def validate_value(name: str, value: object, annotation: Any) -> Any:
    try:
        return _create_type_adapter(annotation).validate_python(value)
    except ValidationError as error:
        raise UserError(f"Invalid {name}={reprlib.repr(value)}. {get_reason(error)}.") from None


def get_reason(error: ValidationError) -> str:
    return error.errors()[0]["msg"].removeprefix("Value error, ")


@cache
def _create_type_adapter(annotation: Any) -> TypeAdapter[Any]:
    return TypeAdapter(annotation, config=ConfigDict(arbitrary_types_allowed=True))


def with_message(message: str) -> WrapValidator:
    """Replace a type's errors, such as one for each member of a union, with `message`."""

    def validate(value: object, handler: Callable[[object], object]) -> object:
        try:
            return handler(value)
        except ValidationError:
            raise ValueError(message.format(value=reprlib.repr(value))) from None

    return WrapValidator(validate)


def _to_builtin(value: Any) -> Any:
    """Convert a tensor, array, series or NumPy scalar to Python lists and scalars."""
    return value.tolist() if hasattr(value, "tolist") else value


def _is_missing(value: Any) -> bool:
    return pd.api.types.is_scalar(value) and pd.isna(value)


def _check_unicode(text: str) -> str:
    text.encode()  # a lone surrogate raises UnicodeEncodeError, which is a ValueError
    return str(text)


def _parse_number(value: object) -> object:
    if isinstance(value := _to_builtin(value), bool):
        raise ValueError("Expected a number, not a boolean")
    return value


def _parse_boolean(value: object) -> object:
    if isinstance(value := _to_builtin(value), str | bytes):
        raise ValueError("Expected a boolean, not a string")
    return value


def _parse_path(value: object) -> str:
    if not isinstance(value, str | os.PathLike):
        raise ValueError("Expected a string or a path")
    if b"\0" in os.fsencode(value):  # also raises on a surrogate that is no escaped byte
        raise ValueError("A path cannot contain a null byte")
    return os.fsdecode(value)


def _parse_list(value: object) -> list[object]:
    is_unordered = isinstance(value, AbstractSet) and not isinstance(value, type({}.keys()))
    if is_unordered or isinstance(value, str | bytes | Mapping | pd.DataFrame):
        raise ValueError(f"Give the values as a list, not as a {type(value).__name__}")
    try:
        return list(value)  # type: ignore[call-overload]
    except TypeError:
        raise ValueError("Give the values as a list") from None


def _format_scalar(value: object) -> str:
    """The text of an option, a label or an answer, which may be a number or a boolean."""
    if _is_missing(value) or (isinstance(value, Iterable) and not isinstance(value, str)):
        raise ValueError(f"Expected a string or a number, not {reprlib.repr(value)}")
    return _check_unicode(str(value).strip())


def _check_question(text: str) -> str:
    if not text.strip():
        raise ValueError("Give the question as text that is not empty")
    return text.strip()


def _parse_passage(value: object) -> object:
    if _is_missing(value):
        return None
    return value.strip() or None if isinstance(value, str) else value


def _parse_options(value: object) -> tuple[str, ...]:
    options = tuple(map(_format_scalar, _parse_list(value)))
    if len(options) < 2 or not all(options):
        raise ValueError("Give two or more options, and none that is empty")
    return options


def _parse_answer(value: object) -> str | int:
    """An integer is an index. Any other value, including a boolean, is a label or option text."""
    index = _to_builtin(value)
    if isinstance(index, bool):
        return str(index)
    return index if isinstance(index, int) else _format_scalar(value)


def _parse_labels(value: object) -> object:
    if isinstance(value, str):
        return value
    labels = list(map(_format_scalar, _parse_list(value)))
    if len(labels) < 2 or any("," in label for label in labels):
        raise ValueError("Give two or more labels, without commas")
    return ",".join(labels)


def _check_tokenizer(tokenizer: object) -> object:
    if not getattr(tokenizer, "is_fast", False):
        raise ValueError("Give the model's tokenizer from AutoTokenizer.from_pretrained")
    return tokenizer


@dataclass(frozen=True, repr=False)
class TokenMask:
    """A boolean for each token of a prompt."""

    values: tuple[bool, ...]

    @property
    def token_indices(self) -> list[int]:
        return [index for index, is_selected in enumerate(self.values) if is_selected]

    def __repr__(self) -> str:
        return repr(self.token_indices)


def _parse_token_selection(value: Any) -> object:
    if isinstance(value, pd.Series) and pd.api.types.is_bool_dtype(value):
        value = value.sort_index()  # the index of `Answer.tokens()` is the token index
    if isinstance(value := _to_builtin(value), str | TokenMask):
        return value
    if isinstance(value, bytes | Mapping | pd.DataFrame) or not isinstance(value, Iterable):
        return _parse_index(value)
    items = list(map(_to_builtin, value))
    if items and all(isinstance(item, bool) for item in items):
        return TokenMask(tuple(items))
    return list(map(_parse_token_selection, items))


def _parse_index(value: object) -> int:
    return _create_type_adapter(Integer).validate_python(value)


def _parse_component_names(value: object) -> list[str]:
    """Flatten names and (layer, head) tuples into a list of names."""
    value = _to_builtin(value)
    if isinstance(value, str):
        return [value]
    if (
        isinstance(value, tuple)
        and len(value) == 2
        and pd.api.types.is_number(_to_builtin(value[0]))
    ):
        return [f"L{_parse_index(value[0])}H{_parse_index(value[1])}"]
    if isinstance(value, bytes) or not isinstance(value, Iterable):
        raise ValueError("Expected a name, a tuple or a list")
    return [name for item in value for name in _parse_component_names(item)]


def _parse_vector(value: Any) -> np.ndarray:
    vector = np.asarray(list(map(_to_builtin, _parse_list(_to_builtin(value)))))
    if vector.dtype.kind not in "iuf" or not np.isfinite(vector).all():
        raise ValueError("Expected finite numbers")
    return vector


type Text = Annotated[StrictStr, AfterValidator(_check_unicode)]
type Boolean = Annotated[bool, BeforeValidator(_parse_boolean)]
type Integer = Annotated[int, BeforeValidator(_parse_number)]
type Number = Annotated[FiniteFloat, BeforeValidator(_parse_number)]
type Index = Annotated[int, Field(ge=0), BeforeValidator(_parse_number)]

type PathText = Annotated[str | os.PathLike[str], PlainValidator(_parse_path)]
type ExpandedPath = Annotated[PathText, AfterValidator(expand_user_path)]
type LabelText = Annotated[Text, BeforeValidator(_parse_labels)]
type Tokenizer = Annotated[Any, AfterValidator(_check_tokenizer)]
type Device = Annotated[Any, PlainValidator(str)]
"""A string or a `torch.device`. `Hardware.from_device` checks the name."""
type PrecisionName = Annotated[
    Precision, with_message(f"precision is one of {', '.join(get_args(Precision))}")
]
type QuestionSource = Annotated[
    InstanceOf[pd.DataFrame] | StrictStr | InstanceOf[os.PathLike[str]],
    with_message("Expected a file's path, a pandas DataFrame or a domain's name"),
]

type Identifier = Annotated[str, PlainValidator(_format_scalar)]
type QuestionText = Annotated[Text, AfterValidator(_check_question)]
type Passage = Annotated[Text | None, BeforeValidator(_parse_passage)]
type OptionTexts = Annotated[Iterable[Any], PlainValidator(_parse_options)]
type AnswerKey = Annotated[str | int, PlainValidator(_parse_answer)]
type FormatName = Annotated[
    str,
    AfterValidator(lambda name: FORMATS[FORMATS.index(name)]),
    with_message(f"There is no format {{value}}. Choose from: {', '.join(FORMATS)}"),
]

type FormatNames = Annotated[
    list[FormatName],
    Field(min_length=1),
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
]
type OptionOrder = Annotated[
    Any,
    PlainValidator(
        lambda value: [
            *map(_parse_answer, _parse_list([*value] if isinstance(value, str) else value))
        ]
    ),
]

type ComponentNames = Annotated[
    Any,
    PlainValidator(_parse_component_names),
    with_message("Name components as L17H19, L17MLP, L17resid or (17, 19), or list such names"),
]
type TokenSelection = Annotated[
    Any,
    PlainValidator(_parse_token_selection),
    with_message('Expected a tag, "last", "all", a token index, a list of them or a boolean mask'),
]
type LayerOrHeadName = Annotated[
    Index | Text, with_message("Expected a layer's index, or a head's name such as L17H19")
]
type LayerRange = Annotated[InstanceOf[range], with_message("Expected a range, as in range(4, 8)")]
type Vector = Annotated[
    Any,
    PlainValidator(_parse_vector),
    with_message("Expected a tensor, an array or a list of finite numbers"),
]
