"""Reads and rewrites JSON Schemas. It is the only part that walks one or follows a `$ref`."""
