import nbformat
from nbclient import NotebookClient

from mcqa_core.paths import APP_ROOT


def test_the_example_notebook_runs_and_draws(llama, tmp_path, monkeypatch):
    monkeypatch.setenv("MCQA_LENS_MODEL", str(llama))
    monkeypatch.setenv("PYTHONPATH", str(APP_ROOT))
    notebook = nbformat.read(APP_ROOT / "examples" / "one_question.ipynb", as_version=4)
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [cell.outputs[-1].data["text/html"] for cell in notebook.cells if "outputs" in cell]
    assert "Direct effect on B" in outputs[0] and "question hidden from content" in outputs[3]
    assert len(list(tmp_path.glob("results/*.duckdb"))) == 1
