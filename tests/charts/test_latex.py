import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

from mcqa_core.charts.latex import to_latex

NAMES = [r"[50%] a_b & #1 {x} $2 ~ ^ \input <|>", "*4bit · it’s"]
TABLE = pd.DataFrame(
    {"run_name": NAMES, "share": [-0.25, None], "low": [-0.5, None], "high": [-1e-9, None], "n": 8}
)


def test_an_interval_joins_its_estimate_and_a_constant_column_the_caption():
    lines = to_latex(TABLE, "Shares.").splitlines()
    assert r"\caption{Shares. In every row, n: 8.}" in lines
    header, _, first, second = lines[lines.index(r"\toprule") + 1 : lines.index(r"\bottomrule")]
    assert header == r"run name & share [95\% CI] \\"
    assert first.endswith(r"& $-0.250$ [$-0.500$, $0.000$] \\")
    assert second.endswith(r"& -- \\")


def test_a_single_row_keeps_its_columns():
    assert r"run name & share [95\% CI] & n \\" in to_latex(TABLE[:1])


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex on the PATH")
def test_special_characters_compile_and_large_tables_fit_the_page(tmp_path):
    wide = TABLE.assign(**{f"column_{index}": [1.5, -index] for index in range(10)})
    tables = [
        to_latex(TABLE, NAMES[0]),
        to_latex(wide),
        to_latex(pd.concat([TABLE] * 30, ignore_index=True)),
    ]
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    text = "\n".join([preamble, *tables, r"\end{document}"])
    (tmp_path / "table.tex").write_text(text, encoding="utf-8")
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "table"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, input=b"")
    assert process.returncode == 0, process.stdout
    assert b"Overfull" not in process.stdout and b"too large" not in process.stdout


def test_a_cell_may_hold_a_list_as_the_tags_of_token_detail_do():
    frame = pd.DataFrame({"tags": [np.array(["label:A", "a_b"], dtype=object), ("x",), None]})
    assert "label:A, a\\_b \\\\\nx \\\\\n-- \\\\\n" in to_latex(frame)
