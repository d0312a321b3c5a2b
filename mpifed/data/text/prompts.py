"""`data.prompt`: a column's name, or a template with names in braces."""

from collections.abc import Mapping
from functools import cache
from string import Formatter

_FOR_BRACES = "should have only names of columns in braces, as in {question}, and {{ and }} for braces of its own"
_FOR_LINE_BREAKS = (
    "has a backslash and an n, but no line break. Write it in TOML's double quotes, and on a command line put "
    "single quotes around those"
)


def checked_prompt(prompt: str) -> str:
    if not columns_in(prompt):
        raise ValueError("should name at least one column, as in {question}")
    if r"\n" in prompt and "\n" not in prompt:  # A shell takes the double quotes away, and leaves the backslash.
        raise ValueError(_FOR_LINE_BREAKS)
    return prompt


def columns_in(prompt: str) -> list[str]:
    return list(dict.fromkeys(column for _, column in _parts(prompt) if column))


def filled(prompt: str, cells: Mapping[str, str]) -> str:
    """Return the prompt of one row. A cell goes in as it is, whatever braces it holds."""
    return "".join(text + (cells[column] if column else "") for text, column in _parts(prompt))


@cache
def _parts(prompt: str) -> list[tuple[str, str | None]]:
    """Return each stretch of plain text, with the column that follows it."""
    if "{" not in prompt:
        return [("", prompt)]
    try:
        parts = list(Formatter().parse(prompt))
    except ValueError:
        raise ValueError(_FOR_BRACES) from None
    if any(column == "" or specification or conversion for _, column, specification, conversion in parts):
        raise ValueError(_FOR_BRACES)
    return [(text, column) for text, column, _, _ in parts]
