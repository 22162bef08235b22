"""The results format: one DuckDB file a run."""
