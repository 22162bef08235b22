"""What the pages share. This is the only part of `mcqa_core` that imports Streamlit."""
