"""The session: a message in; forward, answer, hold and record out. No I/O of its own."""
