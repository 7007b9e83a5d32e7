"""The tools with which the released version wrote the samples. `ran` lists the effects of this process."""

import datetime
import os
from decimal import Decimal

import pandas as pd

from byref import register_type, tool

ran = []


class Account:
    def __init__(self, balance):
        self.balance = balance


register_type(Account, dump=lambda account: account.balance, load=Account, name="shop.Account")


@tool(read_only=True, inline_limit=200)
def orders(count: int):
    return [{"id": n, "day": datetime.date(2026, 1, 1), "total": Decimal("1.50")} for n in range(count)]


def table():
    return pd.DataFrame({"a": [1, 2]})


def open_account(balance: int):
    return Account(balance)


def note(text: str):
    ran.append(("note", text))
    return f"noted {text}"


def crash():
    ran.append(("crash",))
    os._exit(9)


@tool(approve=True)
def withdraw(account: Account, amount: int):
    if amount > account.balance:
        raise ValueError("not enough money")
    account.balance -= amount
    ran.append(("withdraw", amount))
    return account.balance


@tool(approve=True)
def refund(order: int, day: datetime.date):
    ran.append(("refund", order, day))
    return "refunded"


def echo(value):
    return value


TOOLS = [orders, table, open_account, note, crash, withdraw, refund, echo]
