"""A loaded model, to ask one question or to measure on many."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, Self

import pandas as pd
from pydantic import InstanceOf
from torch import Tensor

from mcqa_core.prompts.formats import COMPARED_FORMATS, QUESTION_FIRST
from mcqa_core.questions.domains import DOMAINS
from mcqa_core.questions.model import Question
from mcqa_core.run import Run
from precompute import arguments as types
from precompute.arguments import validate_arguments
from precompute.engine.decoder import Decoder
from precompute.engine.model_patching import MODEL_LOCK, patch_model, reset_torch_modes
from precompute.engine.self_check import check_decoder
from precompute.jobs.assembly import complete_questions, measure_in_memory
from precompute.jobs.job import Job, check_prompt_lengths, plan_job
from precompute.jobs.loader import load_decoder
from precompute.jobs.model_spec import ModelSpec, describe_settings, get_model_name
from precompute.jobs.request import MEASURE_OPTIONS, OPTIONS, PROMPT_OPTIONS, RESULTS
from precompute.jobs.runner import execute_job, open_results
from precompute.jobs.stages import Stages
from precompute.jobs.summary import print_notes
from precompute.jobs.validation import create_prompt_style, create_request, validate_options
from precompute.lens.answer import Answer
from precompute.lens.components import parse_one_component
from precompute.lens.datasets import InterventionResult, PromptSet
from precompute.lens.questions import create_question
from precompute.lens.replay import rebuild_question
from precompute.lens.snapshot import ModelSnapshot
from precompute.lens.token_selection import LAST
from precompute.models.checkpoint import Checkpoint
from precompute.models.devices import Hardware
from precompute.models.fingerprint import compute_fingerprint
from precompute.passes.trials import Trial
from precompute.tokenizing import PromptEncoder

_PROMPT_SET_OPTIONS = [n for n in MEASURE_OPTIONS if OPTIONS[n].metadata["panel"] != RESULTS]


class Lens:
    """A model and its tokenizer, with the wording of its prompts.

    The model may be plain, quantized by bitsandbytes or wrapped by PEFT. It is patched only during
    each pass, so it still generates and trains. The prompt options are those of `mcqa-lens run`,
    such as `chat`, `labels` and `answer_cue`. Threads may share a lens.
    """

    @validate_arguments
    def __init__(self, model: Any, tokenizer: types.Tokenizer, **prompt: Any) -> None:
        prompt = validate_options(prompt, PROMPT_OPTIONS)
        self.model, self.tokenizer = model, tokenizer
        decoder = self.decoder
        check_decoder(decoder, tokenizer)
        self.name = get_model_name(decoder.model)
        self.shape = decoder.shape
        """The number of layers, and the largest number of heads in one."""
        self._prompt = prompt
        self._model_spec = ModelSpec.from_decoder(decoder, tokenizer)
        self._as_loaded: tuple[object, ModelSpec] | None = None
        """The weights' fingerprint after `load`, and the checkpoint that it identifies."""
        self.labels = create_prompt_style(prompt).labels

    @classmethod
    @reset_torch_modes()
    @validate_arguments
    def load(
        cls,
        model: types.PathText,
        precision: types.PrecisionName | None = None,
        *,
        device: types.Device | None = None,
        revision: types.Text | None = None,
        adapter: types.PathText | None = None,
        **prompt: Any,
    ) -> Self:
        """Loads a Hub id or a directory as `mcqa-lens run` does: in 8-bit, on any GPU."""
        prompt = validate_options(prompt, PROMPT_OPTIONS)
        create_prompt_style(prompt)
        hardware = Hardware.from_device(device)
        checkpoint = Checkpoint.find(str(model), revision, str(adapter) if adapter else None)
        resolved_precision = checkpoint.resolve_precision(precision)
        decoder, used_hardware = hardware.run_with_fp32_fallback(
            lambda item: (load_decoder(item, checkpoint, resolved_precision), item)
        )
        lens = cls(decoder.model, checkpoint.tokenizer, **prompt)
        # The hash cannot wait for `measure`, as the weights may be edited before that.
        spec = ModelSpec.from_checkpoint(checkpoint, resolved_precision, used_hardware)
        lens._as_loaded = (_compute_identity(lens), spec)
        return lens

    @property
    def decoder(self) -> Decoder:
        """Found anew each time, as the model may have been moved, cast or given adapters."""
        return Decoder(self.model)

    def __repr__(self) -> str:
        return f"<Lens on {self.name}: {self.shape[0]} layers of {self.shape[1]} heads>"

    @validate_arguments
    def ask(
        self,
        question: types.QuestionText,
        options: types.OptionTexts,
        answer: types.AnswerKey | None = None,
        format: types.FormatName = QUESTION_FIRST,
        *,
        passage: types.Passage = None,
        reasoning: types.Text | None = None,
    ) -> Answer:
        """Put one question. `answer` is a label, an option's text or an index from 0.

        Effects point towards it, or without it towards the model's own answer. `reasoning` stands
        in the model's turn before the answer cue, with the chat template's thinking on.
        """
        return self._ask(question, options, answer, passage, reasoning, [format])[0]

    @validate_arguments
    def ask_both(
        self,
        question: types.QuestionText,
        options: types.OptionTexts,
        answer: types.AnswerKey | None = None,
        *,
        passage: types.Passage = None,
        reasoning: types.Text | None = None,
    ) -> dict[str, Answer]:
        """As `ask`, with the question first and with the options first, in one pass."""
        answers = self._ask(question, options, answer, passage, reasoning, COMPARED_FORMATS)
        return dict(zip(COMPARED_FORMATS, answers, strict=True))

    @reset_torch_modes()
    @validate_arguments
    def measure(self, questions: types.QuestionSource, **options: Any) -> Run:
        """Measure a question file, a frame or a built-in domain, as `mcqa-lens run` does.

        It takes that command's options, such as `limit=64` and `causal=True`. The run stays in
        memory until it is saved. With `out=DIRECTORY` it is written there, and resumes if stopped.
        """
        options, decoder = validate_options(options, MEASURE_OPTIONS), self.decoder
        job = self._plan_job(questions, options, self._identify_model(decoder))
        if options.get("out") is None:
            return measure_in_memory(job, decoder)
        execute_job(job, lambda _: decoder)
        return open_results(job.path)

    @reset_torch_modes()
    @validate_arguments
    def evaluate_intervention(
        self,
        questions: types.QuestionSource,
        intervene: Callable[[Answer], Answer | None],
        *,
        formats: types.FormatNames | None = None,
        **options: Any,
    ) -> InterventionResult:
        """Runs each prompt of `measure` with and without an intervention, in packed batches.

        `intervene` maps a prompt's clean answer to the intervened one, or to None to leave it out.
        `options` are those of `measure` that select and word questions, such as `limit=256`.
        """
        return self._create_prompt_set(questions, formats, options).evaluate_intervention(intervene)

    @reset_torch_modes()
    @validate_arguments
    def collect_activations(
        self,
        questions: types.QuestionSource,
        name: types.ComponentNames,
        at: types.TokenSelection = LAST,
        *,
        formats: types.FormatNames | None = None,
        **options: Any,
    ) -> tuple[pd.DataFrame, Tensor]:
        """One component's values [row, dim] at some tokens of every prompt, and their index.

        The index has question_id, format, set_id, group, answer, position, token and option.
        """
        component = parse_one_component(name, self.decoder)
        return self._create_prompt_set(questions, formats, options).collect_activations(
            component, at
        )

    @validate_arguments
    def replay_question(
        self,
        run: InstanceOf[Run],
        question_id: types.Identifier,
        format: types.FormatName = QUESTION_FIRST,
    ) -> Answer:
        """This model's answer to a prompt of `run`, in that run's wording and with its examples."""
        with MODEL_LOCK:
            question, encoder = rebuild_question(run, question_id, self.tokenizer)
        return self._compute_answers(question, encoder, [format])[0]

    def _plan_job(self, questions: Any, options: dict[str, Any], spec: ModelSpec) -> Job:
        frame = questions if isinstance(questions, pd.DataFrame) else None
        source: dict[str, Any] = {"questions": "frame" if frame is not None else questions}
        if isinstance(questions, str) and questions in DOMAINS:
            source = {"domain": questions}
        request = create_request({"model": self.name} | self._prompt | options | source)
        with MODEL_LOCK:
            job = plan_job(request, spec, frame)
        print_notes(job)
        return job

    def _create_prompt_set(
        self, questions: Any, formats: Sequence[str] | None, options: dict[str, Any]
    ) -> PromptSet:
        options, decoder = validate_options(options, _PROMPT_SET_OPTIONS), self.decoder
        job = self._plan_job(questions, options, self._identify_model(decoder))
        snapshot = ModelSnapshot(decoder, job.encoder, len(job.label_tokens))
        completed = complete_questions(job, decoder, Stages(decoder))
        return PromptSet(snapshot, completed, [*dict.fromkeys(formats or COMPARED_FORMATS)])

    def _identify_model(self, decoder: Decoder) -> ModelSpec:
        """Only a hash shows that weights are as loaded: torch counts no write through `.data`."""
        if self._as_loaded and _compute_identity(self) == self._as_loaded[0]:
            return self._as_loaded[1]
        return ModelSpec.from_decoder(decoder, self.tokenizer)

    def _ask(
        self,
        text: str,
        options: Iterable[str],
        answer: str | int | None,
        passage: str | None,
        reasoning: str | None,
        formats: Sequence[str],
    ) -> list[Answer]:
        question = create_question(text, tuple(options), answer, passage, self.labels, reasoning)
        with MODEL_LOCK:
            return self._compute_answers(
                question, self._encoder, formats, has_key=answer is not None
            )

    @reset_torch_modes()
    def _compute_answers(
        self,
        question: Question,
        encoder: PromptEncoder,
        formats: Sequence[str],
        has_key: bool = True,
    ) -> list[Answer]:
        decoder = self.decoder
        with patch_model(decoder):
            prompts = encoder.encode_formats(question, formats)
            check_prompt_lengths(prompts, self._model_spec.context_length)
            snapshot = ModelSnapshot(decoder, encoder, len(question.options))
            return Answer.compute_all(snapshot, [*map(Trial.from_prompt, prompts)], has_key)

    @cached_property
    def _encoder(self) -> PromptEncoder:
        chat = self._prompt.get("chat")
        style = create_prompt_style(self._prompt).with_first_line(None)
        return PromptEncoder(
            self.tokenizer, style, self._model_spec.is_chat_tuned if chat is None else chat
        )


def _compute_identity(lens: Lens) -> object:
    """Compares equal while the weights, the configuration and the tokenizer are unchanged."""
    model = lens.decoder.model
    return compute_fingerprint(model), describe_settings(model, lens.tokenizer)
