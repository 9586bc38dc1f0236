"""Senders that turn a framework's hooks into our signals. Each imports only its framework."""
