"""Tools for `byref ask "What is 847293 multiplied by 3821?" --tools examples/calculator.py`."""

from byref import tool

Number = int | float


@tool(read_only=True)
def add(a: Number, b: Number) -> Number:
    """Add two numbers."""
    return a + b


@tool(read_only=True)
def subtract(a: Number, b: Number) -> Number:
    """Subtract b from a."""
    return a - b


@tool(read_only=True)
def multiply(a: Number, b: Number) -> Number:
    """Multiply two numbers."""
    return a * b


@tool(read_only=True)
def divide(a: Number, b: Number) -> float:
    """Divide a by b."""
    return a / b
