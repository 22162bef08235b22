import json

import pytest

from mcqa_core.questions.files import load_file


@pytest.fixture
def load(tmp_path):
    """Write text, bytes or a list of JSON objects to a file, and load it as a run would."""

    def write_and_load(
        content,
        name=None,
        *,
        limit=None,
        seed=0,
        answer_is=None,
        sheet=None,
        encoding=None,
        **columns,
    ):
        if isinstance(content, list):
            name = name or "quiz.jsonl"
            content = "".join(json.dumps(row) + "\n" for row in content)
        path = tmp_path / (name or "quiz.csv")
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_file(
            path,
            limit=limit,
            seed=seed,
            columns=columns,
            answer_is=answer_is,
            sheet=sheet,
            encoding=encoding,
        )

    return write_and_load
