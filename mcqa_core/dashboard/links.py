"""The URL is the only state, so that every view is a link that restores it.

Each parameter that a page reads is recorded and written back to the URL, defaults included.
Streamlit's `bind="query-params"` writes labels, which can change, whereas these widgets write ids.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlencode

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from mcqa_core.dashboard import blocks, browser
from mcqa_core.formatting import format_list, truncate_text

_SHARED_KEYS = ("run", "p", "over", "group", "threshold", "anyway")
"""The parameters that links to other pages preserve."""
_MAX_QUOTED_LENGTH = 80
_OPEN_KEY, _ALL_EXPANDERS = "open", "all"


@dataclass
class _PageState:
    """Of one run of a page's script."""

    url_slot: DeltaGenerator
    notices: DeltaGenerator
    params: dict[str, list[str]] = field(default_factory=dict)
    reported: set[str] = field(default_factory=set)
    """The parameters that already have a notice."""
    expanders: dict[str, bool] = field(default_factory=dict)
    """Whether each is open, by name."""


def start_page(run_names: Mapping[str, str]) -> None:
    """`run_names` maps the ids of the available runs to names.

    A run that the previous view showed and that has since been removed always gets a notice.
    """
    previous_params = getattr(st.session_state.get("page_state"), "params", {})
    state = st.session_state["page_state"] = _PageState(st.empty(), st.container())
    known_names = st.session_state["run_names"] = st.session_state.get("run_names", {}) | run_names
    removed_ids = known_names.keys() - run_names.keys()
    for key, values in [*previous_params.items(), *_read_query().items()]:
        if key not in state.reported and (ids := [id for id in values if id in removed_ids]):
            state.reported.add(key)
            names = format_list([known_names[id] for id in ids])
            with state.notices:
                blocks.show_notice(
                    f"The results file of {names} was deleted or can no longer be read. The page "
                    "shows what is still available."
                )
                browser.scroll_into_view(f"removed {ids}", is_requested=True)


def _get_shared_params(**changes: str) -> dict[str, str]:
    """The query of a link to another page."""
    params = _merge_params()
    return {key: params[key][-1] for key in _SHARED_KEYS if params.get(key)} | changes


def build_url(page: str, **changes: str) -> str:
    """The target of a chart's mark or of an `<a class="inner">`."""
    return f"{page}?{urlencode(_get_shared_params(**changes))}"


def show_page_link(page: str, label: str, icon: str = "arrow_forward", **changes: str) -> None:
    """`icon` is the name of a Material icon."""
    params = _get_shared_params(**changes)
    st.page_link(f"pages/{page}.py", label=label, icon=f":material/{icon}:", query_params=params)


def update_params(**changes: str | list[str]) -> None:
    """Change this page's parameters, as one history entry. For a widget's callback."""
    params = st.session_state["page_state"].params
    params |= {key: new if isinstance(new, list) else [new] for key, new in changes.items()}
    st.query_params.from_dict({key: new for key, new in _merge_params().items() if any(new)})
    st.session_state["user_query"] = _read_query()


def record_param(key: str, values: Sequence[str], missing: Sequence[str] = ()) -> None:
    """Record the `values` in use, with a notice for the requested values that are `missing`."""
    state: _PageState = st.session_state["page_state"]
    values = [value for value in values if value]
    outcome = f"uses “{', '.join(values)}”" if values else "ignores it"
    _report_params({key: missing}, f"which is not available here. The page {outcome}.")
    state.params[key] = values
    with state.url_slot:
        browser.replace_url(state.params)


def reject_params(keys: Iterable[str], reason: str) -> None:
    """Give one notice for those of `keys` that the query sets and the page has not read."""
    _report_params({key: st.query_params.get_all(key) for key in keys}, reason)


def reject_unread_params() -> None:
    """Call after the page has run. Shared parameters may be meant for another page."""
    names = {_ALL_EXPANDERS, *st.session_state["page_state"].expanders}
    requested = st.query_params.get_all(_OPEN_KEY)
    missing = [name for name in requested if name not in names]
    record_param(_OPEN_KEY, [name for name in requested if name in names], missing)
    keys = [key for key in _read_query() if key not in _SHARED_KEYS]
    reject_params(keys, "which this view does not use.")


def has_notices() -> bool:
    """Whether a parameter has a notice at the top of the page."""
    return bool(st.session_state["page_state"].reported)


def read_choice(key: str, options: Sequence[str]) -> str:
    """The option that the URL names, or else the first."""
    requested = st.query_params.get(key, "")
    selected = requested if requested in options else options[0]
    record_param(key, [selected], [requested] if requested not in ("", selected) else [])
    return selected


def read_choices(key: str, options: Sequence[str], max_count: int) -> list[str]:
    """The options that the URL names an odd number of times, so that a second click deselects."""
    requested = [id for id, times in Counter(st.query_params.get_all(key)).items() if times % 2]
    selected = [id for id in requested if id in options][:max_count]
    record_param(key, selected, [id for id in requested if id not in selected])
    return selected


def read_number(key: str, default: float, bounds: tuple[float, float]) -> float:
    requested = st.query_params.get(key) or str(default)
    try:
        is_valid = bounds[0] <= float(requested) <= bounds[1]
    except ValueError:
        is_valid = False
    number = float(requested) if is_valid else default
    record_param(key, [f"{number:g}"], [] if is_valid else [requested])
    return number


def show_select(label: str, key: str, options: Mapping[str, str], **props: Any) -> str:
    """A drop-down list. `options` maps ids to plain-text labels. The first is the `default`."""
    return _bind_choice(st.selectbox, label, key, options, **props)


def show_segments(label: str, key: str, options: Mapping[str, str], **props: Any) -> str:
    """A row of buttons. Its labels are Markdown, so they must not hold user text."""
    return _bind_choice(
        st.segmented_control, label, key, options, required=True, wrap=True, **props
    )


def show_multiselect(
    label: str, key: str, options: Mapping[str, str], max_count: int, **props: Any
) -> list[str]:
    selected = read_choices(key, list(options), max_count)
    props |= {"options": list(options), "format_func": options.get, "max_selections": max_count}
    return _bind_widget(st.multiselect, label, key, selected, select_all=False, **props)


def show_slider(
    label: str, key: str, value: float, bounds: tuple[float, float], **props: Any
) -> float:
    """`value` is from `read_number`, as a page may need it before the slider is drawn."""
    props |= {"min_value": bounds[0], "max_value": bounds[1], "step": 0.01}
    return _bind_widget(st.slider, label, key, value, **props)


def show_step_slider(label: str, key: str, value: int, options: Sequence[int], **props: Any) -> int:
    """A slider over some numbers, two or more. `value` is from `read_choice`."""
    return _bind_widget(st.select_slider, label, key, value, options=options, **props)


def show_toggle(label: str, key: str, **props: Any) -> bool:
    value = read_choice(key, ["False", "True"]) == "True"
    return _bind_widget(st.toggle, label, key, value, **props)


def show_text_input(label: str, key: str, **props: Any) -> str:
    value = st.query_params.get(key, "")
    record_param(key, [value])
    return _bind_widget(st.text_input, label, key, value, **props)


def show_expander(
    name: str, label: str, show_content: Callable[[], None], keys: Sequence[str] = ()
) -> None:
    """A collapsed section, which calls `show_content` only while it is open.

    It is open if the parameter `open` holds `name` or `all`, or if the query sets any of `keys`:
    the parameters that only `show_content` reads. `label` is Markdown, so it must not be user text.
    """
    state: _PageState = st.session_state["page_state"]
    requested, widget_key = st.query_params.get_all(_OPEN_KEY), f"expander-{name}"
    has_params = any(st.query_params.get(key) for key in keys)
    is_open = has_params or name in requested or _ALL_EXPANDERS in requested

    def write_url() -> None:
        expanders = dict.fromkeys(requested, True) | state.expanders
        expanders |= {_ALL_EXPANDERS: False, name: st.session_state[widget_key]}
        open_names = [other for other in expanders if expanders[other]]
        update_params(**{_OPEN_KEY: open_names}, **{key: [] for key in keys})

    st.session_state[widget_key] = state.expanders[name] = is_open
    with st.expander(label, key=widget_key, on_change=write_url):
        if is_open:
            show_content()


def _bind_choice(
    widget: Callable[..., Any], label: str, key: str, options: Mapping[str, str], **props: Any
) -> str:
    value = read_choice(key, [props.pop("default", next(iter(options))), *options])
    props |= {"options": list(options), "format_func": options.get}
    return _bind_widget(widget, label, key, value, **props)


def _bind_widget(
    widget: Callable[..., Any],
    label: str,
    key: str,
    value: Any,
    get_other_changes: Callable[[Any], Mapping[str, str]] = lambda _: {},
    **props: Any,
) -> Any:
    """`get_other_changes` maps the widget's new value to parameters to set in the same step."""

    def write_url() -> None:
        new = st.session_state[key]
        written = f"{new:g}" if isinstance(new, float) else str(new)
        update_params(**{key: new if isinstance(new, list) else written}, **get_other_changes(new))

    st.session_state[key] = value
    widget(label, key=key, on_change=write_url, **props)
    return value


def _report_params(requested: Mapping[str, Sequence[str]], reason: str) -> None:
    state: _PageState = st.session_state["page_state"]
    # No notice if the user's last change excludes a value, as a search excludes a question.
    if st.session_state.get("user_query") == _read_query():
        return
    parameters = {
        key: f"{key} = “{truncate_text(', '.join(values), _MAX_QUOTED_LENGTH)}”"
        for key, values in requested.items()
        if any(values) and key not in state.params and key not in state.reported
    }
    if parameters:
        state.reported.update(parameters)
        with state.notices:
            blocks.show_notice(
                f"This link asks for {format_list([*parameters.values()])}, {reason}"
            )


def _read_query() -> dict[str, list[str]]:
    return {key: st.query_params.get_all(key) for key in st.query_params}


def _merge_params() -> dict[str, list[str]]:
    return _read_query() | st.session_state["page_state"].params
