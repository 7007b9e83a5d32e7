"""Models: the `Model` class, the provider table, HTTP, the wire protocols and the local engine."""
