"""Paths as text. Nothing here looks at the disk."""


def is_within(path: str, folder: str) -> bool:
    """A folder is within itself. Both must be normalized, and both absolute or neither."""
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")
