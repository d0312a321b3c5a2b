"""The `[work]` section: how many local steps a client takes. Its kinds are the rules in `schedule/work/`."""

from mpifed.experiment.fields import Section


class WorkSettings(Section):
    """The base of every kind of work."""

    kind: str
