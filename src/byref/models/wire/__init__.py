"""One module for each protocol: requests to bytes, and bytes to replies. Nothing here does I/O."""
