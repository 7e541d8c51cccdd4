"""`mcpguard policy`: one module for each family of subcommands."""
