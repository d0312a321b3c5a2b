"""`capacity.kind = "heterofl"`."""

from mpifed.capacity.kinds.base import ChannelRule, SliceSettings


class HeteroFl(ChannelRule):
    """A job holds the first channels of each hidden axis, so each slice contains all narrower ones.

    Diao, Ding and Tarokh, 2021, "HeteroFL: Computation and Communication Efficient Federated Learning for
    Heterogeneous Clients".
    """

    class Settings(SliceSettings):
        pass
