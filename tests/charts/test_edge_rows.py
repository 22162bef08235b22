"""The rows of a head's edges on the Head page."""

from itertools import product

from mcqa_core.dashboard.edges import _format_edge


def test_edges_that_differ_in_one_field_read_differently():
    roles, texts = ("cue", "last"), []
    for is_incoming, input, source_role, target_role in product(
        (True, False), ("query", "key", "value"), roles, roles
    ):
        edge = {
            "feeds_it": is_incoming,
            "input": input,
            "source_role": source_role,
            "target_role": target_role,
            "other": f"L1H2@{source_role if is_incoming else target_role}",
            "other_head": None,
            "status": "estimated",
            "score": 0.5,
        }
        texts.append(_format_edge(edge).striptags())
    assert len(set(texts)) == len(texts) == 24
