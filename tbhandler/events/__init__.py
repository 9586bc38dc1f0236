"""Bytes: record framing, event files and the markers of a resume."""
