"""Text formatting."""


def collapse_whitespace(text: str) -> str:
    """Return `text` on one line, with each run of whitespace replaced by one space."""
    return " ".join(text.split())
