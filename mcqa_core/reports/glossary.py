"""Definitions and explanations that the dashboard and the export share."""

ATTENTION_TARGETS = {
    "late": "the last two tokens",
    "correct-newline": "the end of the right option",
    "correct-label": "the label of the right option",
    "single-answer": "one fixed option",
    "constant": "one fixed token outside the options",
}
"""By head type."""

TERMS = {
    "formats": "The two orders of a prompt: the question before the options, or after them.",
    "question-first": "The question comes before the options, so each option can see it.",
    "options-first": "The question comes after the options, so no option can see it.",
    "options-only": "A control without the question: what the options alone give away.",
    "correct-answer feature": "A hypothesis: at the end of each option, the model records how "
    "right that option is.",
    "answer direction": "The mean difference between the right option’s activations and the wrong "
    "options’, at their ends. It may encode correctness, or only a match with the question’s "
    "subject; the negation test tells these apart.",
    "steering": "Adding a vector to the model’s activations, to see whether its answer follows.",
    "attention knockout": "Preventing some tokens from attending to others, in every layer.",
    "held-out split": "The half of the option sets that played no part in choosing heads, layers "
    "or directions. Those were chosen on the other half, the training split.",
    "projection": "How far an option’s activations lie along the answer direction: one number.",
    "reading heads": "The eight heads whose attention from the last token most prefers the end of "
    "the right option, with the question first.",
    "logit": "The model’s score for a label, before the scores become probabilities.",
    "logit difference": "The right label’s logit minus that of the label that it competes with.",
    "direct effect": "How far a head’s or MLP’s output at the last token moves the right label’s "
    "logit above the mean of the labels. Paths through later layers are not counted.",
    "average": "Balanced takes all questions and weighs each right label equally, so that a head "
    "that always pushes one label cancels out. The others are plain means. The post’s is over the "
    "questions that are right in this format.",
    "balanced accuracy": "The mean of the labels’ recalls. Always giving one label scores chance, "
    "however often that label is right.",
    "label prior": "Each label’s mean logit over the questions: what the model gives it whatever "
    "the options say.",
    "label bias": "The model gives the same label in three quarters of the options’ cyclic orders "
    "or more, whatever stands there.",
    "order sensitivity": "The model is right in half of the options’ cyclic orders or more.",
    "misconception": "The model picks the same wrong option in three quarters of the cyclic orders "
    "or more, and not from the options alone. A wrong key looks the same, so check these keys.",
    "no knowledge": "The picks follow no label and no option, or do not depend on the question.",
    "fixed order": "The picked option cannot move, as an option may refer to others. So a "
    "preference for its label cannot be told from one for its text.",
    "recoverable": "Two of the mean over rotations, cloze and the probe pick the right option. Its "
    "chance level is how often they agree on a wrong option that the label did not pick.",
    "mean over rotations": "The option with the best mean log-probability over all cyclic orders, "
    "in which a label bias cancels.",
    "cloze": "The option whose text is likeliest after the question, with no list shown: "
    "lm-evaluation-harness’s acc, or per character its acc_norm.",
    "held-out probe": "The option whose activations lie furthest along the answer direction, "
    "fitted on the keys of other questions.",
    "logit lens": "The labels’ logits if the model stopped after a layer. It shows when the answer "
    "can be read as a label, which may be later than the model finds it.",
    "forced answer": "The model’s answer if its reasoning is cut after a sentence, closed, and "
    "followed by the answer cue.",
    "leading heads": "The fewest attention heads that supply a set share (top-p) of all positive "
    "direct effects. L22H9 is head 9 of layer 22, both counted from 0.",
    "top-p": "The share of all positive direct effects that the listed heads must reach: 80% at "
    "top-p 0.8. It is not a p-value.",
    "option sets": "Questions that share a list of options are not independent, so they are "
    "counted as one unit in every interval.",
    "Jaccard": "Heads in both lists, divided by heads in either. 1 is the same list, 0 none "
    "shared.",
    "split-half reliability": "The overlap of one format with itself on two halves of the "
    "questions: the most that sampling noise lets you expect.",
    "control-task overlap": "The overlap with the same model’s heads on line-label, a task that "
    "needs a label as output and no judging of options. It counts only if the model can do that "
    "task, with the same weights and prompt.",
    "rank-weighted": "The share of the first k heads in common, averaged over k with the top ranks "
    "counting most. It needs no top-p cut.",
    "cosine": "The cosine between the two vectors of all heads’ effects.",
    "attention": "Value-weighted attention: the last token’s attention to a token, times the "
    "length of the value that the head reads there.",
    "tags": "A token’s role in the prompt: label:B is B’s label, newline:correct ends the right "
    "option, before1 is the token before a newline, preamble is the first line, examples are the "
    "few-shot examples.",
    "circuit": "As few nodes as suffice for the answer, with every MLP running. They are chosen on "
    "some prompts, and checked on others by running the model with them alone.",
    "node": "One head at the tokens of one role, such as the options’ text.",
    "step": "The nodes that work in one part of the prompt, and mainly read one part.",
    "patched": "Given the activation that it has on the counterfactual.",
    "edges": "The paths from what one node writes to a later head’s query, key or value.",
    "path patching": "Giving one edge alone its counterfactual value, to see what the answer "
    "loses. An edge is confirmed if that clearly agrees in sign with its estimate.",
    "counterfactual": "A prompt of the same length without this answer. In the option swap, two "
    "options exchange their texts. The other question asks for another of the same options, and "
    "the unrelated question for none of them.",
    "faithfulness": "The part of the way from the counterfactual’s answer to the prompt’s that "
    "some nodes restore alone, in logits. A circuit is faithful if the 95% interval lies above 80% "
    "for every counterfactual, and otherwise incomplete.",
    "donor": "A prompt with the same words in another order, its labels in another order and, "
    "where there is one, another question.",
    **{kind: f"Attends to {target}." for kind, target in ATTENTION_TARGETS.items()},
    "other": "Fits none of the other types.",
    "untyped": "Too few right answers to tell its type.",
    "recurrent": "In a recurrent layer, so it has a direct effect but no attention pattern.",
}

OVERLAP_CAVEAT = (
    "Shared heads do not show a shared mechanism. One head can follow what an option recorded "
    "about the question in one format, and look the option up in the other; only interventions "
    "tell these apart."
)


def name_order(format: str) -> str:
    """Such as `with the question first`."""
    return f"with the {format.replace('-', ' ')}"
