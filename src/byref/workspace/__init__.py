"""Runs the calls of a reply and keeps their results. Nothing here talks to a model."""
