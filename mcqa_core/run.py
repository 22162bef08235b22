"""`Run`: the Python API of one run's results."""

from pathlib import Path

import duckdb

from mcqa_core.analysis import logged_answers, reasoning
from mcqa_core.analysis.attention import tabulate_attention
from mcqa_core.analysis.effects import tabulate_prompt_effects
from mcqa_core.analysis.lists import list_top_heads
from mcqa_core.causal import negation
from mcqa_core.causal.ablation import summarize_ablation
from mcqa_core.causal.answer_direction import read_directions
from mcqa_core.causal.blind_options import summarize_blind_options
from mcqa_core.causal.conflict import summarize_conflict
from mcqa_core.causal.necessity import summarize_necessity
from mcqa_core.causal.option_swap import check_alignment, summarize_swaps, summarize_swaps_by_layer
from mcqa_core.causal.patching import summarize_patching
from mcqa_core.causal.probe import summarize_probe
from mcqa_core.causal.query_key import summarize_query_key
from mcqa_core.causal.steering import summarize_steering
from mcqa_core.causal.transfer import summarize_transfer
from mcqa_core.causal.transplant import summarize_transplant
from mcqa_core.circuits import frames as circuits
from mcqa_core.circuits.checks import summarize_checks
from mcqa_core.circuits.steps import summarize_links, summarize_steps
from mcqa_core.diagnosis.questions import get_diagnosis
from mcqa_core.errors import UserError
from mcqa_core.paths import UserPath, expand_user_path
from mcqa_core.store.run_data import RunData
from mcqa_core.store.writer import copy_run


class Run(RunData):
    """A `RunData` with its statistics as methods. Each method's docstring lists its columns."""

    prompt_effects = tabulate_prompt_effects
    top_heads = list_top_heads
    tag_attention = tabulate_attention

    get_diagnosis = get_diagnosis
    get_logged_answers = logged_answers.get_logged_answers
    summarize_log_agreement = logged_answers.summarize_log_agreement
    get_reasoning = reasoning.get_reasoning
    get_forced_answers = reasoning.get_forced_answers
    summarize_settling = reasoning.summarize_settling
    summarize_reasoning_knockout = reasoning.summarize_knockout

    option_swap = summarize_swaps
    option_swap_by_layer = summarize_swaps_by_layer
    alignment = check_alignment
    blind_options = summarize_blind_options
    mark = read_directions
    probe = summarize_probe
    steering = summarize_steering
    get_negation_test = negation.summarize_negation
    get_negation_by_layer = negation.summarize_negation_by_layer
    get_negation_patching = negation.summarize_negation_patching
    get_necessity_test = summarize_necessity
    transplant = summarize_transplant
    conflict = summarize_conflict
    transfer = summarize_transfer
    query_key = summarize_query_key
    ablation = summarize_ablation
    patching = summarize_patching

    circuit = circuits.read_nodes
    faithfulness = circuits.summarize_faithfulness
    edges = circuits.summarize_edges
    reads = circuits.read_role_scores
    carried = circuits.summarize_carried
    get_circuit_steps = summarize_steps
    get_circuit_links = summarize_links
    get_circuit_checks = summarize_checks

    def __repr__(self) -> str:
        quantization = self.record.settings.quantization
        suffix = f" ({quantization})" if quantization else ""
        return f"<Run {self.record.id}: {self.record.name}{suffix}>"

    def save(self, path: UserPath) -> Path:
        """Write the whole run to a .duckdb file, or into a directory under its default name."""
        file = expand_user_path(path)
        if file.is_dir() or not file.suffix:
            file /= self.record.settings.build_file_name(self.record.id)
        elif file.suffix != ".duckdb":
            raise UserError(
                f"Cannot save as {file.name}: path must be a directory or a .duckdb file."
            )
        if self.path and file.exists() and file.resolve() == self.path.resolve():
            return file
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            copy_run(self._reader, file)
        except (OSError, duckdb.OperationalError, duckdb.FatalException) as error:
            raise UserError(f"Cannot write {file}: {error}. Choose another path.") from error
        return file
