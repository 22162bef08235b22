"""Altair charts of the statistics' frames. docs/python.md lists them."""
