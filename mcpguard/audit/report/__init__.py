"""One offline HTML page about a session or a fleet."""
