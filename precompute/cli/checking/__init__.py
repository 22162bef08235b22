"""`mcqa-lens check`: try the whole path on a machine, with random models."""
