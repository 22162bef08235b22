"""An answer as HTML that needs no script, so that it shows in any notebook and on GitHub."""

import pandas as pd
from jinja2 import Template

from mcqa_core.analysis.heads import format_head

_DISPLAYED_HEAD_COUNT = 8
_TEMPLATE = Template(
    """{% macro bar(share, colour) %}<td style="width: 8em"><div style="height: .8em;
  width: {{ (100 * share)|round(1) }}%; background: {{ colour }}"></div></td>{% endmacro %}
<div><b>{{ title }}</b>
<details><summary>Prompt</summary><pre>{{ text }}</pre></details>
<div style="display: flex; flex-wrap: wrap; gap: 2em; align-items: start">
<table><tr><th colspan="2">Option</th><th colspan="2">Probability</th>
{% if before is not none %}<th>Before</th>{% endif %}</tr>
{% for label, share in probabilities.items() %}<tr><th>{{ label }}</th>
<td style="text-align: left">{{ options[label] }}</td><td>{{ "{:.0%}".format(share) }}</td>
{{ bar(share, "#2a78d6") }}
{% if before is not none %}<td>{{ "{:.0%}".format(before[label]) }}</td>{% endif %}</tr>
{% endfor %}</table>
<table><tr><th>Head</th><th colspan="2">Direct effect on {{ answer }}</th></tr>
{% for name, effect in heads %}<tr><th>{{ name }}</th><td>{{ "{:+z.2f}".format(effect) }}</td>
{{ bar(effect|abs / largest, "#2a78d6" if effect > 0 else "#d6552a") }}</tr>
{% endfor %}</table></div></div>""",
    autoescape=True,
)


def render_answer(
    title: str,
    text: str,
    options: pd.Series,
    probabilities: pd.Series,
    before: pd.Series | None,
    answer: str,
    effects: pd.DataFrame,
) -> str:
    strongest = effects.sort_values("effect", key=abs, ascending=False).head(_DISPLAYED_HEAD_COUNT)
    return _TEMPLATE.render(
        title=title,
        text=text,
        options=options,
        probabilities=probabilities,
        before=before,
        answer=answer,
        heads=[
            (format_head(layer, head), effect)
            for layer, head, effect in strongest[["layer", "head", "effect"]].itertuples(False)
        ],
        largest=strongest["effect"].abs().max() or 1,
    )
