"""Judges and baselines behind an OpenAI-compatible server."""
