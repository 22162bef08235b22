"""Statistics of `--diagnose`. docs/diagnosis.md has the definitions."""
