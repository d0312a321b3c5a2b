"""The different ways in which people write one label, id or name."""

import re
import unicodedata

_WHOLE_NUMBER = re.compile(r"\+?(-?[0-9]+)([.,]0*)?")


def words_of(name: str) -> list[str]:
    """Return the words in the name of a column or a file, in lower case. `PatientNo` and `patient_no` have the same."""
    spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", name)
    return re.findall(r"[^\W\d_]+|\d+|#", spaced.casefold())


def without_case(word: str) -> str:
    """Return the word in lower case. A single character keeps its case, since it may be one of a set of letters."""
    plain = unicodedata.normalize("NFKC", word).casefold().strip(" .")
    return plain if len(plain) > 1 else word


def without_spelling(word: str) -> str:
    """Return what is left without case and spacing, and with 7.0 as 7. Codes like 007 and 250.10 keep their zeros."""
    stripped = word.strip()
    if whole := _WHOLE_NUMBER.fullmatch(stripped.replace("\N{MINUS SIGN}", "-")):
        return whole[1]
    return re.sub(r"(?<=\S)[\s_-]+(?=\S)", " ", without_case(stripped or word))
