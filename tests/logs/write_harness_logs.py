"""Write the harness fixtures: `python write_harness_logs.py`, where lm-eval is installed.

The questions and the scripted responses are model-written.
"""

import json
import shutil
import tempfile
from pathlib import Path

import datasets
import lm_eval
from lm_eval.api.model import LM
from lm_eval.loggers import EvaluationTracker
from lm_eval.models.api_models import JsonChatStr

FIXTURES = Path(__file__).parent / "fixtures"
ITEMS = json.loads((FIXTURES / "items.json").read_text())
LETTERS = "ABCD"


class ScriptedModel(LM):
    """It picks each item's `picked`. Per character, the item's longest option is likeliest."""

    tokenizer_name = "scripted"

    def apply_chat_template(self, chat_history, add_generation_prompt=True):
        """As for a model behind a chat API."""
        return JsonChatStr(json.dumps(chat_history))

    def loglikelihood(self, requests):
        scores = []
        for request in requests:
            item, (context, text) = ITEMS[request.doc_id], request.args
            shown = request.doc.get("shown", item["options"])
            is_picked = text.strip() in (item["picked"], LETTERS[shown.index(item["picked"])])
            scores.append((-1.0 if not context else -4.0 if is_picked else -4.125, False))
        return scores

    def generate_until(self, requests):
        responses = []
        for request in requests:
            item = ITEMS[request.doc_id]
            letter = LETTERS[request.doc.get("shown", item["options"]).index(item["picked"])]
            ending = (
                f"So I pick ({letter})" if request.doc_id == 2 else f"The answer is ({letter})."
            )
            responses.append(f"{item['thought']} {ending}")
        return responses

    def loglikelihood_rolling(self, requests):
        raise NotImplementedError


def create_docs(item):
    """The item's document in each task."""
    question, options, answer = (
        item["question"],
        item["options"],
        item["options"].index(item["right"]),
    )
    shown = options[::-1]
    return {
        "cloze": {"question": question, "choices": {"text": options}, "key": answer},
        "labels": {
            "question": question,
            "subject": item["subject"],
            "options": options,
            "key": answer,
        },
        "passage": {"support": item["thought"], "question": question, "options": options}
        | {"key": item["right"]},
        "filters": {"question": question, "options": options, "shown": shown}
        | {"key": f"({LETTERS[shown.index(item['right'])]})"},
        "contexts": {"question": question, "options": options, "key": answer},
        "free_form": {"question": question, "key": item["right"]},
        "two_keys": {"question": question, "options": options, "key": [0, 1]},
    }


def list_metrics(*names):
    return [{"metric": name, "aggregation": "mean", "higher_is_better": True} for name in names]


def create_filter(name, pattern):
    steps = [{"function": "regex", "regex_pattern": pattern}, {"function": "take_first"}]
    return {"name": name, "filter": steps}


def format_options(column, line):
    return (
        "{% for x in " + column + " %}" + line % "{{'ABCD'[loop.index0]}}" + " {{x}}\n{% endfor %}"
    )


CLOZE = {"doc_to_text": "Question: {{question}}\nAnswer:", "doc_to_choice": "options"}
GENERATION = {"output_type": "generate_until", "metric_list": list_metrics("exact_match")}
TASKS = {
    "cloze": CLOZE
    | {"doc_to_choice": "{{choices.text}}"}
    | {"metric_list": list_metrics("acc", "acc_norm", "acc_mutual_info")},
    "labels": {
        "doc_to_text": "{{question}}\n" + format_options("options", "%s.") + "Answer:",
        "doc_to_choice": [*LETTERS],
        "num_fewshot": 1,
    },
    "passage": CLOZE | {"doc_to_text": "{{support}}\nQuestion: {{question}}\nAnswer:"},
    "filters": GENERATION
    | {
        "doc_to_text": "{{question}}\n" + format_options("shown", "(%s)") + "Think step by step:",
        "filter_list": [
            create_filter("strict-match", r"answer is (\([A-D]\))"),
            create_filter("flexible-extract", r"(\([A-D]\))"),
        ],
    },
    "contexts": {"doc_to_text": "key", "doc_to_choice": "options", "doc_to_target": "question"},
    "free_form": GENERATION | {"doc_to_text": "Question: {{question}}\nAnswer:"},
    "two_keys": CLOZE,
}

TASKS["chat_api"] = TASKS["filters"] | {"num_fewshot": 1}

for name, settings in TASKS.items():
    is_chat = name == "chat_api"
    docs = datasets.Dataset.from_list(
        [create_docs(x)["filters" if is_chat else name] for x in ITEMS]
    )
    task = {
        "task": name,
        "custom_dataset": lambda docs=docs, **_: {"test": docs},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_target": "key",
        "metric_list": list_metrics("acc"),
    }
    limit = 1 if name in ("contexts", "free_form", "two_keys") else None
    results = lm_eval.simple_evaluate(
        ScriptedModel(), tasks=[task | settings], limit=limit, apply_chat_template=is_chat
    )
    with tempfile.TemporaryDirectory() as directory:
        tracker = EvaluationTracker(output_path=f"{directory}/results.json")
        tracker.date_id = "fixture"
        tracker.save_results_samples(name, results["samples"][name])
        shutil.copy(*Path(directory).glob("samples_*"), FIXTURES / f"harness_{name}.jsonl")
