from mcpguard.app.relay import relay

__all__ = ["relay"]
