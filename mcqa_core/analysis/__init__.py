"""Statistics of the main pass: functions from a `RunData` to frames."""
