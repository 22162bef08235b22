"""Generate a model's reasoning, and measure how its answer depends on a reasoning."""
