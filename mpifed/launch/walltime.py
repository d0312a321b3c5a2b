"""Reading `--walltime`."""

import re

from mpifed.errors import BadInput

_FORMAT = re.compile(r"(?:(?P<days>[0-9]{1,9})-)?(?P<clock>[0-9]{1,9}(?::[0-9]{1,9}){0,2})")
_MINUTE = 60
_HOUR = 60 * _MINUTE
_DAY = 24 * _HOUR


def parse_walltime(text: str) -> int:
    """Return the seconds of a time in one of SLURM's formats: M, M:S, H:M:S, D-H, D-H:M and D-H:M:S."""
    match = _FORMAT.fullmatch(text.strip())
    if match:
        counts = [int(count) for count in match["clock"].split(":")]
        starts_with_hours = match["days"] or len(counts) == 3
        units = (_HOUR, _MINUTE, 1) if starts_with_hours else (_MINUTE, 1)
        seconds = _DAY * int(match["days"] or 0)
        seconds += sum(count * unit for count, unit in zip(counts, units, strict=False))
        if seconds > 0:
            return seconds
    raise BadInput(f"--walltime is {text!r}. Give a positive time as SLURM does: M, M:S, H:M:S, D-H, D-H:M or D-H:M:S.")
