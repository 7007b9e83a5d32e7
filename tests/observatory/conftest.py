from support.observatory import location, observatory, store  # noqa: F401
