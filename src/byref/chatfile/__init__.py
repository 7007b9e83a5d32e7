"""The `.chat` format, which is Tune's, without I/O: text to messages and back, and mentions."""
