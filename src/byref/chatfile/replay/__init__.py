"""A chat file as a test: its calls are run again, and a model is asked again."""
