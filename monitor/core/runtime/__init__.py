"""Plumbing that several packages share: storing dataclasses, progress bars and web servers."""
