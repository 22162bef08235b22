"""Statistics of the circuits that `--circuit` stored. docs/circuits.md defines the terms."""
