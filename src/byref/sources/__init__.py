"""Where tools and texts come from: Python files, tool files, MCP servers and contexts."""
