"""The documented calls that take a run, by their documented module paths and parameter names."""

from mcqa_core.analysis import (
    accuracy,
    answers,
    checkpoints,
    effects,
    label_bias,
    lists,
    logit_lens,
    outcomes,
    overlap,
    profiles,
    rotations,
)
from mcqa_core.charts import accuracy as accuracy_charts
from mcqa_core.charts import answers as answer_charts
from mcqa_core.charts import (
    attention,
    bands,
    causal,
    circuit,
    composition,
    faithfulness,
    intervals,
    ordering,
    tokens,
    venn,
)
from mcqa_core.charts import checkpoints as checkpoint_charts
from mcqa_core.charts import diagnosis as diagnosis_charts
from mcqa_core.charts import effects as effect_charts
from mcqa_core.charts import logit_lens as lens_charts
from mcqa_core.charts import overlap as overlap_charts
from mcqa_core.circuits import frames
from mcqa_core.circuits.crossing import crossed
from mcqa_core.circuits.diagram import diagram
from mcqa_core.diagnosis import changes, summaries

FORMAT = "question-first"
ESTIMATE = "value low high"


def get_question_id(run):
    return run.detailed_questions()[0]


def get_head_name(run):
    return "L{}H{}".format(*run.detailed_heads()[0])


def compare_answers(compare, run):
    answer = answers.StoredAnswer(run, get_question_id(run), FORMAT)
    return compare(answer, answer)


FRAMES = {
    "questions": (
        lambda run: run.questions(),
        "question_id set_id group n_options answer question options passage item_id",
    ),
    "prompts": (
        lambda run: run.prompts(),
        "question_id format text answer predicted correct logits label_probability",
    ),
    "prompt_effects": (
        lambda run: run.prompt_effects(question_id=get_question_id(run), format=FORMAT),
        "layer head effect",
    ),
    "top_heads": (
        lambda run: run.top_heads(format=FORMAT, p=0.8, over="balanced", group=None),
        "layer head effect cumulative type",
    ),
    "tag_attention": (lambda run: run.tag_attention(format=FORMAT), "layer head tag mean share"),
    "token_detail": (
        lambda run: run.token_detail(get_question_id(run), FORMAT, *run.detailed_heads()[0]),
        "token tags attention effect",
    ),
    "add_up": (
        lambda run: run.add_up(),
        "question_id format centred_logit embedding biases remainder",
    ),
    "logit_lens": (lambda run: run.logit_lens(format=FORMAT), "question_id layer label logit"),
    "option_swap": (
        lambda run: run.option_swap(),
        "format tokens share low high follows_options follows_question follows_neither",
    ),
    "option_swap_by_layer": (
        lambda run: run.option_swap_by_layer(),
        "format first_layer last_layer share low high",
    ),
    "alignment": (lambda run: run.alignment(), "format same_answer largest_change"),
    "blind_options": (
        lambda run: run.blind_options(),
        "format hidden accuracy low high hidden_tokens",
    ),
    "mark": (lambda run: run.mark(), "site layer token direction"),
    "probe": (lambda run: run.probe(), "format layer accuracy low high chosen"),
    "steering": (
        lambda run: run.steering(all_sites=True),
        "half site layer direction follows low high",
    ),
    "get_negation_test": (
        lambda run: run.get_negation_test(group="two options"),
        f"polarity measure {ESTIMATE}",
    ),
    "get_negation_by_layer": (
        lambda run: run.get_negation_by_layer(),
        f"group polarity measure layer chosen {ESTIMATE}",
    ),
    "get_negation_patching": (lambda run: run.get_negation_patching(), "patched share low high"),
    "get_necessity_test": (lambda run: run.get_necessity_test(), "condition accuracy low high"),
    "transplant": (lambda run: run.transplant(), "condition accuracy low high"),
    "conflict": (lambda run: run.conflict(), "strength follows share low high"),
    "transfer": (lambda run: run.transfer(), f"source test direction {ESTIMATE}"),
    "query_key": (lambda run: run.query_key(), "format layer head part margin low high"),
    "ablation": (
        lambda run: run.ablation(),
        "format chosen_in heads k logit_change low high accuracy",
    ),
    "patching": (lambda run: run.patching(), "format layer head effect change low high"),
    "circuit": (lambda run: run.circuit(format=FORMAT), "layer head role score in_circuit name"),
    "faithfulness": (
        lambda run: run.faithfulness(),
        f"format counterfactual circuit unit size {ESTIMATE} pairs",
    ),
    "edges": (
        lambda run: run.edges(format=FORMAT),
        "source target input score patched low high confirmed",
    ),
    "reads": (lambda run: run.reads(format=FORMAT), "name layer head role reads score"),
    "carried": (lambda run: run.carried(), "format layer outcome share low high donors"),
    "standing": (frames.standing, f"format size status {ESTIMATE}"),
    "pair_counts": (frames.pair_counts, "counterfactual available fit report"),
    "crossed": (crossed, f"format counterfactual size {ESTIMATE}"),
    "get_diagnosis": (
        lambda run: run.get_diagnosis(),
        "question_id answer label_pick rotation_pick cloze_pick cloze_normalized_pick probe_pick "
        "cause recoverable",
    ),
    "summarize_causes": (summaries.summarize_causes, f"cause {ESTIMATE} n chance"),
    "summarize_group_causes": (summaries.summarize_group_causes, f"group cause {ESTIMATE} n"),
    "summarize_readings": (summaries.summarize_readings, f"reading accuracy {ESTIMATE}"),
    "summarize_recovery": (summaries.summarize_recovery, f"measure {ESTIMATE}"),
    "compare_answers": (
        lambda run: changes.compare_answers(run, other=run),
        "question_id answer pick cause other_pick other_cause change",
    ),
    "accuracy": (accuracy.accuracy, f"format {ESTIMATE} n chance"),
    "balanced_accuracy": (accuracy.balanced_accuracy, f"format {ESTIMATE} n chance"),
    "label_recall": (accuracy.label_recall, f"format label {ESTIMATE} n"),
    "label_probability": (accuracy.label_probability, f"format {ESTIMATE}"),
    "group_accuracy": (accuracy.group_accuracy, f"format group {ESTIMATE} n"),
    "right_in_all_rotations": (rotations.right_in_all_rotations, f"format {ESTIMATE} n"),
    "label_shares": (label_bias.label_shares, f"label source {ESTIMATE}"),
    "accuracy_without_bias": (label_bias.accuracy_without_bias, f"measure format {ESTIMATE}"),
    "head_lists": (
        lambda run: lists.head_lists(run, lists.Scope(p=0.9, over="all")),
        "run source format rank name layer head type effect cumulative n depth p",
    ),
    "side_by_side": (
        lambda run: lists.side_by_side(dict.fromkeys("ab", lists.head_lists(run))),
        "run format rank name",
    ),
    "type_shares": (
        lambda run: lists.type_shares(lists.head_lists(run)),
        "run format type heads share",
    ),
    "missing_heads": (
        lambda run: lists.missing_heads(run, lists.head_lists(run, lists.Scope(p=0.99))),
        "format name type rank rank_here effect_here",
    ),
    "positive_totals": (overlap.positive_totals, f"format {ESTIMATE}"),
    "run_overlap": (lambda run: overlap.run_overlap(run, run), f"format comparison {ESTIMATE}"),
    "overlap_benchmarks": (overlap.overlap_benchmarks, f"comparison {ESTIMATE}"),
    "overlap_curves": (overlap.overlap_curves, f"comparison p {ESTIMATE}"),
    "overlap_measures": (overlap.overlap_measures, f"measure heads {ESTIMATE}"),
    "head_stability": (
        overlap.head_stability,
        "name type difference low high question-first options-first",
    ),
    "effect_maps": (lambda run: effects.effect_maps(run)[FORMAT], "layer H0 MLP"),
    "format_effects": (effects.format_effects, "name type x y"),
    "run_effects": (lambda run: effects.run_effects(run, run, FORMAT), "name type x y"),
    "add_up_check": (effects.add_up_check, "format logit remainder largest share"),
    "opposing_heads": (profiles.opposing_heads, f"name format type rank n {ESTIMATE}"),
    "effect_histogram": (
        lambda run: profiles.effect_histogram(run, get_head_name(run)),
        "format start end questions",
    ),
    "leading_attention": (
        lambda run: profiles.leading_attention(run, FORMAT),
        "name type tag mean share",
    ),
    "head_attention": (
        lambda run: profiles.head_attention(run, FORMAT, get_head_name(run)),
        "label tag n mean peak",
    ),
    "lens_by_layer": (logit_lens.lens_by_layer, f"format measure layer {ESTIMATE}"),
    "question_lens": (
        lambda run: logit_lens.question_lens(run, get_question_id(run), FORMAT),
        "layer label logit",
    ),
    "accuracy_by_checkpoint": (
        lambda run: checkpoints.accuracy_by_checkpoint({"a": run, "b": run}),
        f"run format {ESTIMATE} n",
    ),
    "effects_by_checkpoint": (
        lambda run: checkpoints.effects_by_checkpoint(
            run, {"a": run, "b": run}, FORMAT, lists.Scope()
        ),
        f"run name {ESTIMATE}",
    ),
    "answer_probabilities": (
        lambda run: compare_answers(answers.answer_probabilities, run),
        "label option probability before logit",
    ),
    "answer_heads": (
        lambda run: compare_answers(answers.answer_heads, run),
        "name effect before off",
    ),
    "label_probabilities": (
        lambda run: outcomes.label_probabilities(run, get_question_id(run)),
        "format label probability correct",
    ),
    "find_questions": (outcomes.find_questions, "question_id question options answer outcome"),
}
"""By name: a function from a run to a frame, and that frame's columns."""


def draw_intervals(row, **options):
    return lambda frame: intervals.interval_chart(frame, row, title="Estimate", **options)


CHARTS = [
    ("option_swap", causal.swap_chart, "Option share"),
    ("option_swap_by_layer", causal.swap_layers_chart, "layers 0–"),
    ("blind_options", causal.blind_chart, "Attention knockout"),
    ("probe", causal.probe_chart, "steered"),
    ("steering", causal.steering_chart, "Answer direction moved"),
    ("steering", causal.steering_scan_chart, "selected"),
    ("get_negation_test", causal.negation_chart, "lies lowest"),
    ("get_negation_by_layer", causal.negation_layers_chart, "negated, lowest"),
    ("get_negation_patching", causal.negation_patching_chart, "queries and keys"),
    ("get_necessity_test", causal.necessity_chart, "Only taken from the right option"),
    ("transplant", causal.transplant_chart, "Answer direction transplanted"),
    ("conflict", causal.conflict_chart, "Answers that follow"),
    ("transfer", causal.transfer_chart, "Steering followed"),
    ("query_key", lambda frame: causal.query_key_chart(frame, FORMAT), "lookup"),
    ("ablation", lambda frame: causal.ablation_chart(frame, FORMAT), "Heads ablated"),
    ("patching", lambda frame: causal.patching_chart(frame, FORMAT), "direct"),
    ("faithfulness", lambda frame: faithfulness.faithfulness_chart(frame, FORMAT), "random nodes"),
    (
        "faithfulness",
        lambda frame: faithfulness.faithfulness_chart(frame, format=FORMAT, unit="head"),
        "Whole heads",
    ),
    ("carried", lambda frame: faithfulness.carried_chart(frame, format=FORMAT), "its position"),
    (
        "lens_by_layer",
        lambda frame: bands.band_chart(
            frame.query("measure == 'accuracy'"),
            "layer",
            "format",
            {FORMAT: "#ff0000"},
            titles=("Depth", "Score"),
        ),
        "Depth",
    ),
    ("summarize_causes", diagnosis_charts.cause_chart, "label bias"),
    ("summarize_group_causes", diagnosis_charts.group_cause_chart, "misconception"),
    ("summarize_readings", diagnosis_charts.reading_chart, "Cloze per character"),
    ("label_shares", accuracy_charts.label_share_chart, "answer key"),
    (
        "balanced_accuracy",
        draw_intervals("format", number=".2f", domain=(0, 1), marks={"chance": 0.25}),
        "chance",
    ),
    ("accuracy_without_bias", draw_intervals("measure"), "As answered"),
    ("accuracy", draw_intervals("format"), "options-only"),
    ("label_recall", draw_intervals("label"), ">B<"),
    ("label_probability", draw_intervals("format"), "options-only"),
    ("group_accuracy", draw_intervals("group"), ">odd<"),
    ("positive_totals", draw_intervals("format"), "options-first"),
    ("run_overlap", draw_intervals("comparison"), "Between the runs"),
    ("opposing_heads", draw_intervals("name", domain=None), ">L"),
    (
        "side_by_side",
        lambda frame: ordering.ordering_chart(frame, panel="run", side="format"),
        ">b<",
    ),
    ("head_lists", lambda frame: venn.venn_chart(frame, by="format"), "top-p 0.9"),
    ("head_lists", composition.depth_chart, "Relative depth"),
    ("type_shares", composition.type_chart, "Share of the top-p heads"),
    ("overlap_benchmarks", overlap_charts.benchmark_chart, "Between formats"),
    ("overlap_curves", lambda frame: overlap_charts.curve_chart(frame, p=0.7), "top-p 0.7"),
    ("overlap_measures", overlap_charts.measures_chart, "Cosine"),
    ("head_stability", overlap_charts.stability_chart, "no difference"),
    (
        "effect_maps",
        lambda frame: effect_charts.head_map(
            frame, name=FORMAT, limits=effects.map_limits({FORMAT: frame})
        ),
        "MLP",
    ),
    (
        "format_effects",
        lambda frame: effect_charts.effect_scatter(frame, x="a", y="b"),
        "Effect, b",
    ),
    ("run_effects", lambda frame: effect_charts.effect_scatter(frame, "a", "b"), "Effect, a"),
    ("effect_histogram", effect_charts.histogram_chart, "no effect"),
    (
        "leading_attention",
        lambda frame: attention.heads_by_tags(frame, format=FORMAT, measure="mean"),
        "newline:correct",
    ),
    ("head_attention", lambda frame: attention.labels_by_tags(frame, format=FORMAT), "newline:B"),
    ("lens_by_layer", lambda frame: lens_charts.lens_chart(frame, measure="accuracy"), "Accuracy"),
    (
        "question_lens",
        lambda frame: lens_charts.prompt_lens_chart(frame, answer=None, format=None),
        "Centred logit",
    ),
    ("accuracy_by_checkpoint", checkpoint_charts.checkpoint_accuracy_chart, "Accuracy"),
    ("effects_by_checkpoint", checkpoint_charts.checkpoint_effects_chart, "Direct effect"),
    (
        "answer_probabilities",
        lambda frame: answer_charts.options_chart(frame, format=FORMAT, answer="A"),
        "B)",
    ),
    (
        "answer_heads",
        lambda frame: answer_charts.heads_chart(frame, format=FORMAT, reach=(-5, 5)),
        "Direct effect",
    ),
    ("label_probabilities", tokens.probability_chart, "(right)"),
    (
        "token_detail",
        lambda frame: tokens.token_chart(frame, format=FORMAT, measure="attention", limit=1),
        "Attention",
    ),
]
"""The name of a frame in `FRAMES`, a function that draws it, and text that the SVG contains."""


def draw_circuit(run):
    return circuit.circuit_chart(*diagram(run, size=24))
