"""The administrator's layers: `folder` finds them on this machine, and `signing` packs, signs and installs bundles.

Only `signing` may write files or use the network, and no server's start imports it.
"""
