"""Where tools come from: Python files, JavaScript files and MCP servers."""
