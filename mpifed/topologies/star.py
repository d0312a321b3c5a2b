"""`topology.kind = "star"`."""

from mpifed.experiment.topology import TopologySettings
from mpifed.rounds.topology import Topology


class Star(Topology):
    """One server, from which every client downloads, and to which every client uploads."""

    class Settings(TopologySettings):
        pass
