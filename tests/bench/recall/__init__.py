"""Measures the detectors on hard, model-labelled sets, by what a host gets from the installed command.

The sets were written without sight of the detectors or their training data. They stay a fair test only while nobody
tunes on them, so the benchmark prints no sample. Nothing here may import mcpguard.
"""
