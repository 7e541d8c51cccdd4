"""Pins, consents and flow labels, in one SQLite file that all of a user's guards share.

This package stores what `guard` decides and decides nothing about messages. It may not import a transport or `app`.
Tables and columns are a released format: add to them, and rename none.
"""
