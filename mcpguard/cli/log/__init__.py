"""The `mcpguard log` commands. They read flags and print; `audit` does the work."""
