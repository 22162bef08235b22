"""How each causal test is presented: its purpose, diagram, finding and figures."""
