"""Host programs' configs: where they are, what their entries mean, and how the guard goes in and out."""
