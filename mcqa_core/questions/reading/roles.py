"""The words of `--column` and `--answer-is`. The CLI's help imports them, so they stand alone."""

import re
from enum import StrEnum

# In lower case without punctuation. Where a file has several names of a role, the first wins.
USUAL_NAMES = {
    "passage": (
        *("passage", "passagetext", "readingpassage", "florespassage", "context", "contexts"),
        *("article", "premise", "story", "paragraph", "para", "document", "narrative"),
        *("dialogue", "dialog", "conversation", "scenario", "background", "situation"),
        *("excerpt", "stimulus", "vignette", "contexttext", "storytext", "articletext"),
        *("taskprefix", "reading", "readingtext", "hypothesis"),
    ),
    "question": (
        *("question", "questiontext", "questionstem", "stem", "prompt", "query", "problem"),
        *("goal", "sentence", "input", "inputs", "text", "askfor", "ctx", "startphrase"),
        *("asksfor", "sent1"),
    ),
    "options": (
        *("options", "choices", "answerchoices", "answeroptions", "alternatives", "endings"),
        *("candidates", "multiplechoicetargets", "answers", "choice"),
    ),
    "answer": (
        *("answer", "answerkey", "correctanswer", "correctoption", "correctchoice", "correct"),
        *("rightanswer", "bestanswer", "answerindex", "answeridx", "answerletter", "answerlabel"),
        *("correctindex", "correctanswernum", "correctanswerid", "gold", "goldlabel", "goldindex"),
        *("multiplechoicescores", "target", "targets", "label", "labels", "key", "solution", "cop"),
        *("scores",),
    ),
    "id": ("id", "questionid", "qid", "uid"),
    "group": ("group", "subject", "subjectname", "category", "topic"),
    "reasoning": ("reasoning",),
}
PASSAGE_OR_QUESTION = ("text", "sentence", "input", "ctx")
"""Names of the question that are the passage's where another column has the question."""
ASIDE = re.compile(
    r"expla|rational|reason|justif|solution|feedback|comment|remark|lecture|^cot|thought|analysis"
    r"|answer|correct|distractor|response|output|predict|completion|generation"
    r"|meta|difficult|canary|licen[cs]e|citation|formula|revis|categor|topic|subject|domain|skill"
    r"|(?:question|notes?|source|src|references?|support|fact\d?|label|title|name|type|task|tags"
    r"|url|link|author|ev\d)$|^exp$"  # GPQA's validators are EV_1 and so on
)
"""Names of what explains, answers or describes a question, and is not for the model to see."""
ANSWER_IS = "answer_is"
"""A column by which a file says how its answers are written, as the tool's own output does."""


class AnswerIs(StrEnum):
    """What an answer column can hold."""

    LABEL = "label"
    INDEX0 = "index0"
    INDEX1 = "index1"
    TEXT = "text"


MEANINGS = {
    AnswerIs.LABEL: "an option's label",
    AnswerIs.INDEX0: "an index from 0",
    AnswerIs.INDEX1: "an index from 1",
    AnswerIs.TEXT: "an option's text",
}
