"""Detectors and the one redactor: text in, findings out. Start reading at `scanner`."""
