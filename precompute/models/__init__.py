"""Resolve a checkpoint, choose its devices, and load it."""
