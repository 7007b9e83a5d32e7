"""Load a large CSV, filter it, aggregate it and plot it, with no row passing through the model.

Needs pandas and matplotlib. Run: python examples/sales.py [MODEL]
It writes sales.csv, with a million made-up orders, and chart.png into a new temporary folder.
"""

import contextlib
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from byref import Chat


def load_csv(path: str) -> pd.DataFrame:
    """Load a CSV file as a table."""
    return pd.read_csv(path)


def filter_rows(table: pd.DataFrame, column: str, equals: str) -> pd.DataFrame:
    """Keep the rows in which a column equals a value."""
    return table[table[column] == equals]


def sum_by(table: pd.DataFrame, group_by: str, sum_column: str) -> pd.Series:
    """Group the rows by one column, and sum another."""
    return table.groupby(group_by)[sum_column].sum()


def plot(totals: pd.Series, path: str) -> str:
    """Save a bar chart."""
    totals.plot.bar(rot=0).figure.savefig(path)
    return f"The chart is saved as {path}."


TOOLS = [load_csv, filter_rows, sum_by, plot]
QUESTION = (
    "Load sales.csv, keep the rows where region is North, sum revenue by product, and plot it to chart.png."
)


def write_orders(path: str, count: int) -> None:
    random = np.random.default_rng(0)
    orders = {
        "region": random.choice(["North", "South", "East", "West"], count),
        "product": random.choice(["tea", "coffee", "cocoa"], count, p=[0.3, 0.5, 0.2]),
        "units": random.integers(1, 20, count),
        "revenue": random.integers(5, 500, count),
    }
    pd.DataFrame(orders).to_csv(path, index=False)


def main(model: str = "local") -> None:
    chat = Chat(model, tools=TOOLS)
    with contextlib.chdir(tempfile.mkdtemp(prefix="byref-sales-")):
        write_orders("sales.csv", 1_000_000)
        reply = chat(QUESTION)
        chart = Path("chart.png").resolve()
    for message in chat.hist:
        for call in message.get("tool_calls", ()):
            print(f"  {call['function']['name']}({call['function']['arguments']})")
    print(f"{reply}\n({chat.usage.requests} requests, {chat.usage.total_tokens:,} tokens)")
    if not chart.exists():
        sys.exit("The model drew no chart.")
    print(f"The chart is {chart}")


if __name__ == "__main__":
    main(*sys.argv[1:2])
