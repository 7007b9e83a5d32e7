"""Chats in `.chat` files: saving, loading and running them."""

from byref.chat.files.saving import load, save
from byref.chat.files.session import run_chat

__all__ = ["load", "run_chat", "save"]
