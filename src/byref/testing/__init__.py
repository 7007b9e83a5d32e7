"""For tests of programs that use byref: a scripted model, and switches that keep real ones out."""

from byref.testing.scripted import ScriptedModel, call
from byref.testing.switches import forbid_requests, use_model

__all__ = ["ScriptedModel", "call", "forbid_requests", "use_model"]
