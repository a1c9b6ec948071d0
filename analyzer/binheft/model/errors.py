"""The one error that users see."""

from collections.abc import Iterable


class BinheftError(Exception):
    """The job cannot be done. The message is one line that names the input and the cause.

    `detail` holds further lines that only a failed command has, such as the end of its log.
    """

    def __init__(self, message: str, detail: str = "") -> None:
        super().__init__(message)
        self.detail = detail


class MalformedError(BinheftError):
    """Bytes that break their format. Whoever opened the file puts its name in front."""


def suggestion(typed: str, valid: Iterable[str]) -> str:
    """The clause that ends a message about an unknown name."""
    import difflib

    choices = {choice.lower(): choice for choice in valid}
    nearest = difflib.get_close_matches(typed.lower(), choices, n=1, cutoff=0.5)
    if nearest:
        return f"did you mean '{choices[nearest[0]]}'?"
    shown = list(choices.values())
    return f"choose from {', '.join(shown[:20])}{', ...' if len(shown) > 20 else ''}"
