"""The `[server]` section. Its kinds are in algorithms/server_optimizers/."""

from mpifed.experiment.fields import Section


class ServerSettings(Section):
    """The base of each server optimizer's `Settings`."""

    kind: str
