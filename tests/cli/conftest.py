from support.cli import in_empty_folder  # noqa: F401
