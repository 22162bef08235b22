"""The dashboard: `streamlit run app.py`. Its pages are in pages/, and their frame in the shell."""

from mcqa_core.dashboard.shell import run_app

run_app()
