"""Tools and a picture for the tests of models."""

from byref import tool

PNG = b"\x89PNG\r\n\x1a\n" + bytes(8)


@tool
def weather(city: str) -> str:
    """The weather in a city."""
    return f"rain in {city}"


@tool
def now() -> str:
    """The time."""
    return "noon"
