"""From a request to a results file, in batches that can be resumed after an interruption."""
