import pytest

from mcqa_core.analysis.rotations import is_rotated, right_in_all_rotations
from mcqa_core.reports.accuracy import describe_rotations
from tests.synthetic import synthetic_run


def test_one_wrong_rotation_loses_the_item(tmp_path):
    """Five wrong answers of 64 spoil two of 16 items. Always giving A gets none right."""
    run = synthetic_run(tmp_path, rotated=True, accuracy=(1, 59 / 64), groups=("even", "odd"))
    assert right_in_all_rotations(run)["value"].tolist() == pytest.approx([1, 14 / 16, 0])
    assert right_in_all_rotations(run, "odd")["n"].tolist() == [8] * 3
    assert "Of 16 items" in describe_rotations(run)
    assert is_rotated(run) and not is_rotated(synthetic_run(tmp_path))
