"""Runs real coding agents against the server, each with its set-up from docs/clients.md."""
