"""Read evaluation logs: each question as the model saw it, with the logged answers."""
