"""Whether a model gets its chat template, and what that template puts around a prompt."""

import re
from datetime import date
from os.path import commonprefix

from jinja2 import TemplateError
from transformers import GenerationConfig, PreTrainedTokenizerBase

from mcqa_core.errors import UserError
from mcqa_core.prompts.layout import THINK_END, Frame, Part
from mcqa_core.questions.model import has_open_think_block

_FIXED_DATE = date(2024, 7, 26)
# The user's turn and the reply are placeholders, so that a template cannot trim the prompt.
_USER, _REPLY, _DELIMITER = (f"\ue000{name}\ue000" for name in ("user", "reply", "system"))
_REASONING = "\ue000reasoning\ue000"
_MESSAGE_ERROR = "The model's chat template drops or repeats a message. Pass --no-chat."
_END_OF_CHATML_TURN = "<|im_end|>"


def is_chat_tuned(tokenizer: PreTrainedTokenizerBase, generation: GenerationConfig | None) -> bool:
    """Whether the model was tuned on its template. `generation` is `model.generation_config`.

    Base models such as Qwen's ship a ChatML template too. Their EOS tokens do not include the
    token that ends its turns.
    """
    if not tokenizer.chat_template:
        return False
    eos = generation.eos_token_id if generation else None
    eos_ids = [tokenizer.eos_token_id, *(eos if isinstance(eos, list) else [eos])]
    end_id = tokenizer.get_added_vocab().get(_END_OF_CHATML_TURN)
    reply_suffix = _render_exchange(tokenizer, None).partition(_REPLY)[2]
    return end_id is None or end_id in eos_ids or not reply_suffix.startswith(_END_OF_CHATML_TURN)


def create_plain_frame(system: str | None) -> Frame:
    return Frame(opening=(Part(f"{system}\n", "system"),) if system else ())


def create_chat_frame(
    tokenizer: PreTrainedTokenizerBase, system: str | None, *, thinking: bool = False
) -> Frame:
    """With `thinking`, the frame ends where the model's reasoning starts."""
    if not tokenizer.chat_template:
        raise UserError("This model has no chat template. Omit --chat.")
    try:
        rendered = _render_template(tokenizer, system, with_reply=False, thinking=thinking)
        if rendered.count(_USER) != 1:
            raise UserError(_MESSAGE_ERROR)
        opening, closing = rendered.split(_USER)
        start, end = _find_system_span(tokenizer, system, opening, thinking) if system else (0, 0)
    except TemplateError as error:
        fix = "Omit --system" if system else "Pass --no-chat"
        raise UserError(f"The model's chat template says: {error}. {fix}.") from error
    markup = _find_reasoning_markup(tokenizer, system, rendered) if thinking else None
    closing, after_reasoning = markup or (
        _extend_to_reply(closing, _render_exchange(tokenizer, system)),
        "",
    )
    return Frame(
        (
            Part(opening[:start], "template"),
            Part(opening[start:end], "system"),
            Part(opening[end:], "template"),
        ),
        (Part(closing, "template"),),
        after_reasoning=after_reasoning,
    )


def _find_reasoning_markup(
    tokenizer: PreTrainedTokenizerBase, system: str | None, rendered: str
) -> tuple[str, str] | None:
    """The text from the user's turn to the reasoning, and from that to the reply.

    `rendered` is the generation prompt with thinking on. None if the template has no such block.
    """
    closing = rendered.partition(_USER)[2]
    if "</think>" in closing:
        fix = (
            "Remove any command such as /no_think from --system" if system else "Omit the reasoning"
        )
        raise UserError(f"The chat template closes the reasoning block with thinking on. {fix}.")
    without_thinking = _render_template(tokenizer, system, with_reply=False)
    can_think = has_open_think_block(closing) or rendered != without_thinking
    exchange = _render_exchange(tokenizer, system, thinking=True).partition(_USER)[2]
    before, has_reasoning, after = exchange.rpartition(_REPLY)[0].partition(_REASONING)
    # Some render a past reply's `<think>` block even for a non-reasoning model.
    if has_reasoning and (can_think or "<think>" not in before):
        return before, after
    if not can_think:
        return None
    if "<think>" not in rendered + without_thinking:
        raise UserError("The chat template does not show how a reasoning block starts and ends.")
    _, is_closed, gap = without_thinking.partition(_USER)[2].rpartition("</think>")
    opener = "" if has_open_think_block(closing) else "<think>\n"
    return closing + opener, f"\n</think>{gap}" if is_closed else THINK_END


def _find_system_span(
    tokenizer: PreTrainedTokenizerBase, system: str, opening: str, thinking: bool
) -> tuple[int, int]:
    """The offsets in `opening` of the part of `system` that the template keeps.

    A template may trim the message or consume commands in it, as SmolLM3's does with `/think`. So
    it is rendered again between delimiters.
    """
    delimited = _render_template(
        tokenizer, f"{_DELIMITER}{system}{_DELIMITER}", with_reply=False, thinking=thinking
    )
    if delimited.count(_DELIMITER) != 2:
        raise UserError(_MESSAGE_ERROR)
    prefix, message, _ = delimited.split(_DELIMITER)
    message = message.strip()
    start = opening.find(message, len(commonprefix([prefix, opening])))  # noqa: RUF071
    if start < 0:
        raise UserError("The chat template rewrites the --system message. Pass --no-chat.")
    return start, start + len(message)


def _extend_to_reply(closing: str, exchange: str) -> str:
    """A generation prompt can end before the position at which a reply's text begins.

    Mistral's omits a space, and a reasoning model's ends inside a `<think>` block.
    """
    reply_prefix = exchange.partition(_USER)[2].rpartition(_REPLY)[0]
    # Some add an empty `<think>` block to past replies, even for a non-reasoning model.
    if reply_prefix.startswith(closing) and "<think>" not in reply_prefix.removeprefix(closing):
        closing = reply_prefix
    if has_open_think_block(closing):
        closing += THINK_END
    return closing


def _render_exchange(
    tokenizer: PreTrainedTokenizerBase, system: str | None, *, thinking: bool = False
) -> str:
    """Empty if the template renders no replies."""
    try:
        return _render_template(tokenizer, system, with_reply=True, thinking=thinking)
    except TemplateError:
        return ""


def _render_template(
    tokenizer: PreTrainedTokenizerBase,
    system: str | None,
    *,
    with_reply: bool,
    thinking: bool = False,
) -> str:
    turns = {"system": system, "user": _USER, "assistant": with_reply and _REPLY}
    messages = [{"role": role, "content": content} for role, content in turns.items() if content]
    if thinking and with_reply:
        messages[-1] |= dict.fromkeys(("reasoning_content", "thinking"), _REASONING)
    return tokenizer.apply_chat_template(
        messages,
        tokenize=False,
        add_generation_prompt=not with_reply,
        enable_thinking=thinking,
        **({"thinking": True} if thinking else {}),  # Granite's and DeepSeek's name for it
        chat_template=_freeze_date(tokenizer.get_chat_template()),
    )


def _freeze_date(template: str) -> str:
    """Some templates print today's date, which would change the tokens from day to day."""
    pattern = r"""strftime_now\(\s*(["'])(.*?)\1\s*\)"""
    return re.sub(pattern, lambda call: repr(_FIXED_DATE.strftime(call[2])), template)
