"""The only way out of the sandbox. `gateway.Egress` decides and carries; `settings` prepares the server for it."""
