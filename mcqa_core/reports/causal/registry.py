"""The reports of all causal tests."""

from mcqa_core.reports.causal.answer_direction import DIRECTION_REPORTS
from mcqa_core.reports.causal.heads import HEAD_REPORTS
from mcqa_core.reports.causal.negation import NEGATION_REPORTS

REPORTS = DIRECTION_REPORTS | NEGATION_REPORTS | HEAD_REPORTS
"""By `CausalTest.name`."""
