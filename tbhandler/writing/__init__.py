"""The one verb, `write(step, {tag: value})`, and what else it feeds."""
