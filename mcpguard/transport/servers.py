from mcpguard.app.startup import start_server as start

__all__ = ["start"]
