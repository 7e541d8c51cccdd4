"""The log: one hash-chained, signed file of JSON lines for each session.

A session uses only `writer`, with `chain` and `logfile`. The rest serves `mcpguard log`: `reader` finds logs and
decodes their `records`, `timeline` pairs requests with responses, and `verify`, `search`, `tables`, `export/` and
`report/` build on those.

It detects nothing itself: the writer is handed a redactor. Readers treat every log as hostile and never change one.
"""
