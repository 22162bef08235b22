"""From a file to questions: formats -> table -> layout -> rows -> answers."""
