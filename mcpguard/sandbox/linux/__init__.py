"""The Linux backend: Landlock, seccomp, bubblewrap where it works, and the supervisor that answers for them.

It decides nothing about what a server gets: that is in the plan. `machine` finds which walls this kernel can build,
and `selftest` proves them for `mcpguard doctor`.
"""
