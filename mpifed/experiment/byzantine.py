"""The section `[byzantine]`: which clients attack. The attacks are in `mpifed.uploads.attacks`."""

from mpifed.experiment.fields import Section, WholeNumber, setting


class ByzantineSettings(Section):
    """The keys that all attacks have."""

    kind: str
    count: WholeNumber | None = setting("How many clients attack, drawn by the seed", None)
    clients: list[WholeNumber] | None = setting("Or their numbers, from 0", None)
