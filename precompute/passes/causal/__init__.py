"""The trials of the causal tests. docs/causal-tests.md defines them.

`plan` runs four stages. `fitting` and `scan` choose heads, directions, a site and a layer on the
training split, `held_out` measures on the other, and `negation` on questions of its own. A test's
module yields intervened prompts, and one forward pass computes only what they change.
"""
