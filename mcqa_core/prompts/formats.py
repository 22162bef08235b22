"""The three orders in which a question is put."""

QUESTION_FIRST = "question-first"
OPTIONS_FIRST = "options-first"
OPTIONS_ONLY = "options-only"

COMPARED_FORMATS = (QUESTION_FIRST, OPTIONS_FIRST)
"""The formats whose heads are measured. The third is a control for accuracy."""
FORMATS = (*COMPARED_FORMATS, OPTIONS_ONLY)
