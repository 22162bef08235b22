"""`--diagnose`: score each question's options by rotations, by cloze and by a probe."""
