"""Scores a real model on tool calling. See docs/evaluation.md."""
