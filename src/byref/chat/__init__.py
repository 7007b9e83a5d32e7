"""Chats: they remember, and run the tools."""

from byref.chat.chats import AsyncChat, Chat

__all__ = ["AsyncChat", "Chat"]
