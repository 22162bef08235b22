"""What is measured with the engine: the main pass, the causal tests and the circuits."""
