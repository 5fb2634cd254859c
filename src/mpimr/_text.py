"""Small helpers for the text of messages."""


def printable(text: str) -> str:
    """Return ``text`` with its control characters escaped, so that a terminal does not obey them."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def plural(count: int, noun: str, separator: str = ",") -> str:
    """Return a count with its noun, such as ``1 row`` or ``1,200 rows``."""
    return f"1 {noun}" if count == 1 else f"{count:{separator}} {noun}s"
