"""The main pass: label logits, direct effects, the logit lens and tag attention."""
