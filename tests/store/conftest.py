from support.observatory import location, store  # noqa: F401
