"""Logs in other formats: CSV, DuckDB and OpenTelemetry. The last two need an extra, and are imported on demand."""
