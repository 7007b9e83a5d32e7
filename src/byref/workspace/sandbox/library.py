"""The modules and names that code can use."""

# Monty's own modules, without those that are of use only with files or an event loop.
MODULES = (
    *("base64", "binascii", "bisect", "collections", "colorsys", "copy", "csv", "dataclasses", "datetime"),
    *("decimal", "fnmatch", "functools", "hashlib", "itertools", "json", "math", "random", "re"),
    *("statistics", "time", "tomllib", "typing", "unicodedata"),
)

# What Monty's library lacks and models often use. `stand_ins` defines each under the same name.
SUPPLIED = {
    "collections": ("OrderedDict",),
    "datetime": ("UTC",),
    "heapq": ("nlargest", "nsmallest"),
    "io": ("StringIO",),
    "operator": ("itemgetter",),
    "statistics": ("mean",),
}

# The module of each name that works without its `from ... import`.
HOMES = {
    name: module
    for module, names in (
        ("collections", ("Counter", "defaultdict", "deque", "namedtuple")),
        ("dataclasses", ("dataclass",)),
        ("datetime", ("date", "datetime", "timedelta", "timezone")),
        ("decimal", ("Decimal", "ROUND_HALF_UP", "ROUND_HALF_EVEN", "ROUND_DOWN", "ROUND_UP")),
        ("functools", ("reduce",)),
        ("itertools", ("accumulate", "chain", "combinations", "groupby", "islice")),
        ("statistics", ("median", "stdev")),
        *SUPPLIED.items(),
    )
    for name in names
}
