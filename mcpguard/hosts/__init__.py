"""`wrap` and `unwrap`: where hosts keep their configs, what the entries mean, and how the guard goes in and out.

It never starts a server or uses the network. It writes a config only after backing it up, and changes no text
outside the entries.
"""
