"""A module for each causal test's summary, and the verdict that combines them.

Summaries use the held-out split of the option sets, and have no rows if their test did not run.
"""
