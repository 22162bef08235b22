"""From a question to the text of a prompt, and from its tokens to their tags."""
