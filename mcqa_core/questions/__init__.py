"""Questions: built-in domains and readers for users' files."""
