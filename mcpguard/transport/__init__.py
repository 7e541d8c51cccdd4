"""The drivers that move bytes between a host, the guard and a server."""
