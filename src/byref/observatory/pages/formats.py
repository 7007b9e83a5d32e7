"""Numbers, times and long texts as people read them."""

import math
import time
from collections.abc import Iterable
from datetime import UTC, datetime
from itertools import takewhile
from string import ascii_letters, digits


def count(number: float) -> str:
    """1,234 or 56.7k."""
    for size, suffix in ((1e9, "B"), (1e6, "M")):
        if number >= size * 0.9995:
            return f"{number / size:.3g}{suffix}" if number < 999e9 else f"{number / size:,.0f}{suffix}"
    return f"{number / 1000:.3g}k" if number >= 10_000 else f"{number:,.0f}"


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(milliseconds: float | None) -> str:
    if milliseconds is None:
        return "\N{EN DASH}"
    if milliseconds < 0.95:
        return "<1 ms"  # records have whole milliseconds
    if milliseconds < 999.5:
        return f"{milliseconds:.0f} ms"
    if milliseconds < 59_950:
        return f"{milliseconds / 1000:.3g} s"
    minutes, seconds = divmod(round(milliseconds / 1000), 60)
    if minutes < 60:
        return f"{minutes} min {seconds} s" if seconds else f"{minutes} min"
    hours, minutes = divmod(minutes, 60)
    return f"{hours:,} h {minutes} min" if minutes else f"{hours:,} h"


def dollars(amount: float | None, unpriced_steps: int = 0) -> str:
    """A cost that leaves out steps without a price is only a lower bound."""
    if amount is None:
        return "\N{EN DASH}"
    if unpriced_steps:
        return f"≥ {dollars(amount if amount >= 0.00005 else 0)}"
    if 0 < amount < 0.00005:
        return "<$0.0001"
    return f"${amount:.4f}" if 0 < amount < 0.995 else f"${amount:,.2f}"


def exact_dollars(amount: float | None, unpriced_steps: int = 0) -> str:
    if amount is None:
        return "No known price"
    whole, _, fraction = f"{amount:,.9f}".partition(".")
    rest = f", and {plural(unpriced_steps, 'request')} without a price" if unpriced_steps else ""
    return f"${whole}.{fraction.rstrip('0'):0<2}{rest}"


def failure_share(failed: int, total: int) -> str:
    return f"{failed:,} of {total:,} failed ({percent(failed / total)})"


def percent(share: float) -> str:
    """Never 0% or 100% unless it is."""
    if 0 < share < 0.0005:
        return "<0.1%"
    return ">99.9%" if 0.9995 <= share < 1 else f"{share:.1%}".replace(".0%", "%")


def ago(moment: datetime) -> str:
    seconds = time.time() - moment.timestamp()
    if not -60 < seconds < 7 * 86400:
        return f"{moment:%Y-%m-%d}"
    for size, unit in ((86400, "d"), (3600, "h"), (60, "min")):
        if seconds >= size:
            return f"{seconds // size:.0f} {unit} ago"
    return "just now"


def iso(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat(timespec="seconds").replace("+00:00", "Z")


def clip(text: str | None, length: int) -> str:
    """The start of a text, on one line."""
    line = " ".join((text or "")[: 4 * length].split())
    return line if len(line) <= length and len(text or "") <= 4 * length else f"{line[: length - 1]}…"


def short_name(name: str | None, length: int) -> str:
    """Cut in the middle, since the names of one server's tools differ only at their ends."""
    name, start = name or "", length // 4
    return name if len(name) <= length else f"{name[:start]}…{name[start + 1 - length :]}"


def name_list(names: Iterable[str]) -> str:
    """The first few, without a long start that they share."""
    first = list(names)[:8]
    alike = takewhile(lambda letters: len(set(letters)) == 1, zip(*first, strict=False)) if first[1:] else ()
    shared = "".join(letters[0] for letters in alike).rstrip(ascii_letters + digits)
    if len(shared) >= 8:
        first = [f"…{name.removeprefix(shared)}" for name in first]
    return ", ".join(short_name(name, 22) for name in first)


def headline(prompt: str) -> str:
    """A prompt without the previews of `values` that a chat appends."""
    return clip(prompt.partition("\n\n$`")[0], 160)


def round_up(value: float, steps: tuple[float, ...] = (1, 2, 5, 10)) -> float:
    """The next of these steps times a power of ten, for an axis."""
    power = 10.0 ** math.floor(math.log10(value))
    return next(step * power for step in steps if step * power >= value * 0.999999)
