"""Figures from the outcomes of a run."""

from statistics import mean

from byref.chatfile.replay.scores import wilson_interval


def interval(right, total):
    """Wilson's 95% interval for a share."""
    return [round(end, 3) for end in wilson_interval(right, total)]


def summarise(outcomes):
    right = sum(outcome["score"] == 1 for outcome in outcomes)
    return {
        "cases": len(outcomes),
        "right": right,
        "interval": interval(right, len(outcomes)),
        "mean_score": round(mean(outcome["score"] for outcome in outcomes), 3),
        "chained": sum(outcome["chained"] for outcome in outcomes),
    } | {
        key: round(mean(outcome[key] for outcome in outcomes), 1)
        for key in ("requests", "input_tokens", "output_tokens")
    }


def table(rows):
    lines = [
        "| Suite | Mode | Right | 95% interval | Score | Chained | Requests | Tokens in | Tokens out |",
        "|---" * 9 + "|",
    ]
    for row in rows:
        low, high = row["interval"]
        cells = [
            row["suite"],
            row["mode"],
            f"{row['right']} of {row['cases']} ({row['right'] / row['cases']:.0%})",
            f"{low:.0%} to {high:.0%}",
            f"{row['mean_score']:.2f}",
            row["chained"],
            row["requests"],
            f"{row['input_tokens']:,.0f}",
            f"{row['output_tokens']:,.0f}",
        ]
        lines.append(f"| {' | '.join(map(str, cells))} |")
    return "\n".join(lines)
