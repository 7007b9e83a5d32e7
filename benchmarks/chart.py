"""Bar charts as one SVG image."""

from html import escape

COLUMNS = 2
PANEL_WIDTH, LABEL_WIDTH, BAR_WIDTH = 440, 108, 250
ROW, MARGIN = 21, 20
OURS, THEIRS = "#0969da", "#afb8c1"


def draw(panels):
    """`panels` holds a (title, [(label, value, the value as text)]) for each chart."""
    panel_height = ROW * max(len(bars) for _, bars in panels) + 46
    width = COLUMNS * PANEL_WIDTH + MARGIN
    height = -(-len(panels) // COLUMNS) * panel_height + 2 * MARGIN
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" role="img" '
        'font-family="system-ui, sans-serif" font-size="13" fill="#1f2328">',
        "<title>byref and its peers on a scripted model</title>",
        f'<rect width="{width}" height="{height}" rx="6" fill="#fff"/>',
    ]
    for number, (title, bars) in enumerate(panels):
        row, column = divmod(number, COLUMNS)
        parts.append(
            f'<g transform="translate({MARGIN + column * PANEL_WIDTH} {MARGIN + row * panel_height})">'
        )
        parts += [
            f'<text y="12" font-size="14" font-weight="600">{escape(title)}</text>',
            *_bars(bars),
            "</g>",
        ]
    note = "Shorter is better. Each chart has its own linear scale."
    return "\n".join(
        [*parts, f'<text x="{MARGIN}" y="{height - 16}" fill="#59636e">{note}</text>', "</svg>\n"]
    )


def _bars(bars):
    longest = max(value for _, value, _ in bars)
    for position, (label, value, text) in enumerate(sorted(bars, key=lambda bar: bar[1])):
        top, length = 26 + position * ROW, max(value / longest * BAR_WIDTH, 1)
        colour, weight = (OURS, ' font-weight="700"') if label == "byref" else (THEIRS, "")
        yield f'<text x="{LABEL_WIDTH - 8}" y="{top + 12}" text-anchor="end"{weight}>{escape(label)}</text>'
        yield f'<rect x="{LABEL_WIDTH}" y="{top}" width="{length:.1f}" height="15" fill="{colour}"/>'
        yield f'<text x="{LABEL_WIDTH + length + 6:.1f}" y="{top + 12}"{weight}>{escape(text)}</text>'
