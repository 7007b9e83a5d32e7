"""The README's question in ten other wordings, all written before any was run. Never tune on them."""

from byref import tool
from evals.cases import Case
from evals.pipelines import plots, write_orders
from examples import sales

QUESTIONS = [
    "Read sales.csv, filter it to region North, total the revenue for each product, "
    "and save a bar chart as chart.png.",
    "Plot revenue by product for the North region of sales.csv, and save it to chart.png.",
    "Using sales.csv, make chart.png: total revenue per product, only for rows whose region is North.",
    "Open sales.csv. Select the rows with region North. Group by product and sum revenue. Plot to chart.png.",
    "I need a chart in chart.png of how much revenue each product made in the region North. "
    "The data is in sales.csv.",
    "Could you load sales.csv, drop every region but North, "
    "add up revenue by product and chart it as chart.png?",
    "sales.csv -> region = North -> sum of revenue by product -> chart.png",
    "First load sales.csv, then filter on region equal to North, then sum revenue grouped by product, "
    "and finally plot the result to chart.png.",
    "For the region North in sales.csv, sum the revenue of each product and draw the totals in chart.png.",
    "Take the North rows (column region) from sales.csv "
    "and plot their summed revenue per product to chart.png.",
]


def cases(data, split):
    """Each has one round of calls, since the README promises one chain."""
    if split == "tune":
        return []
    score = plots("region", "North", "revenue", "product", "chart.png")
    tools = [tool(function, description="") for function in sales.TOOLS]  # the README's have no docstrings
    return [
        Case(f"wording_{number}", question, tools, score, rounds=1, files=write_orders)
        for number, question in enumerate(QUESTIONS)
    ]
