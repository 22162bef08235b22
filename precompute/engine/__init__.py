"""The one forward pass: packed batches of shared tokens, with edits and reads."""
