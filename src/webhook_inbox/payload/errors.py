"""The errors for a body that cannot be read. Their messages never quote the body, which may hold personal data."""


class Unreadable(ValueError):
    """A body is not in the format or the charset that its headers declare."""


class TooLarge(Unreadable):
    """A body is past a limit that protects the reader's memory."""
