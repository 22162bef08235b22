"""Results as text: findings, captions, the glossary, provenance and the HTML export."""
