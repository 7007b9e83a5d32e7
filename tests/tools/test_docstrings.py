import functools
import inspect
import typing
from typing import Annotated

import pytest
from pydantic import Field

from byref import CallContext, FunctionTool, tool

GOOGLE = """Forecast the weather.

Args:
    city (str): Where to look,
        as in: Oslo.

    days: How far ahead.

Never ask twice.

Notes:
    It is slow.

Raises:
    KeyError: No such city.
"""
NUMPY = """Forecast the weather.

Parameters
----------
city : str
    Where to look, as in: Oslo.
days
    How far ahead.

Never ask twice.

Notes
-----
It is slow.

Raises
------
KeyError
    No such city.
"""
SPHINX = """Forecast the weather.

:param str city: Where to look,
    as in: Oslo.
:param days: How far ahead.
:type days: int

Never ask twice.

.. note:: It is slow.

:raises KeyError: No such city.
"""


def documented(docstring):
    def forecast(city: str, days: int, **more): ...

    forecast.__doc__ = docstring
    return tool(forecast)


@pytest.mark.parametrize("docstring", [GOOGLE, NUMPY, SPHINX, GOOGLE.replace("\n", "\r\n")])
def test_all_that_follows_the_parameters_is_kept(docstring):
    made = documented(docstring)
    text = docstring.replace("\r", "")
    assert made.description == "Forecast the weather.\n\n" + text[text.index("Never") :].strip()
    assert made.args["city"]["description"] == "Where to look, as in: Oslo."
    assert made.args["days"]["description"] == "How far ahead."


@pytest.mark.parametrize(
    ("docstring", "description"),
    [
        ("Args:\n    city: Where.", ""),
        ("Look.\nArgs:\n  city: Where.\nNote: it is slow.", "Look.\n\nNote: it is slow."),
        ("Look.\n\nArgs:\n  city: Where.\n  unit: C or F.", "Look.\n\nArgs:\n  unit: C or F."),
        (
            "Look.\n\nArgs:\n  - `city`: Where.\n\nReturns:\n  city: Its name.",
            "Look.\n\nReturns:\n  city: Its name.",
        ),
    ],
)
def test_loosely_written_docstrings(docstring, description):
    made = documented(docstring)
    assert (made.description, made.args["city"]["description"]) == (description, "Where.")


def pay(
    user: str, context: CallContext[str], amount: Annotated[int, Field(description="In cents.")]
) -> "Receipt":
    """Pay.

    Args:
        user: Whose account.
        context: The session.
        amount: At most 500
    """


paying = tool(pay)


class Receipt:
    """Print a receipt."""

    def __call__(self, copies: "int", width=80) -> "str":
        """It takes a minute.

        Args:
            copies: How many.
        """


def test_hidden_parameters_are_not_described_and_others_keep_both_descriptions():
    made = tool(functools.partial(pay, "ann"))
    assert made.description == "Pay."
    assert made.args == {"amount": {"type": "integer", "description": "At most 500. In cents."}}


def test_a_callable_object_keeps_both_docstrings():
    made = tool(Receipt())
    assert made.description == "Print a receipt.\n\nIt takes a minute."
    assert made.args["copies"]["description"] == "How many."


def test_a_tool_has_the_hints_and_the_signature_of_its_function():
    for made in (paying, paying.with_options(name="other")):
        assert typing.get_type_hints(made) == typing.get_type_hints(pay)
        assert inspect.signature(made) == inspect.signature(pay)
    assert typing.get_type_hints(tool(Receipt())) == {"copies": int, "return": str}
    assert list(typing.get_type_hints(tool(functools.partial(pay, "ann")))) == ["context", "amount", "return"]
    assert typing.get_type_hints(FunctionTool("nothing")) == {}
