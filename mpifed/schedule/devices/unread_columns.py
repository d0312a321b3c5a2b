"""Naming the columns of a clock's file that play no part in the run."""

import logging
from collections.abc import Sequence
from difflib import get_close_matches

from mpifed.errors import BadInput
from mpifed.formats.sheet import Sheet, column_key

log = logging.getLogger(__name__)

_LIKENESS_OF_A_TYPO = 0.85


def name_unread_columns(sheet: Sheet, known: Sequence[str]) -> None:
    """Warn of the columns that are not `known`, and refuse one that is a missing column misspelt."""
    unread = [name for name in sheet.columns if column_key(name) not in known]
    missing = [name for name in known if name not in sheet and name != "client"]  # client_id is no typo
    for name in unread:
        meant = get_close_matches(column_key(name), missing, n=1, cutoff=_LIKENESS_OF_A_TYPO)
        if meant:
            raise BadInput(f"{sheet.path} has the column {name}, which is not read. Name it {meant[0]}, or remove it.")
    if unread:
        log.warning(f"The clock does not read these columns of {sheet.path}: {', '.join(unread)}.")
