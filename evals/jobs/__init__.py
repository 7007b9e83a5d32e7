"""Whole jobs for an agent, scored on effects and answers, for byref and for pydantic-ai."""
