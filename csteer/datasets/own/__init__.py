"""The formats in which users bring their own data."""
