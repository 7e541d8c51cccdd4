"""The detectors and the one redactor: a JSON value goes in, findings come out. Start reading at `scanner`.

Nothing here knows the policy or the protocol's methods, decides what happens to a finding, or uses the network.
"""
