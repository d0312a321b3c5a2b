"""Users write algorithms too, and each mistake caught here would otherwise give wrong numbers in silence."""

import logging
from functools import cache

from torch import Tensor

from mpifed.algorithms.base import Algorithm, Update
from mpifed.algorithms.block import Block
from mpifed.errors import BadInput

log = logging.getLogger(__name__)
_BEYOND_ROUNDING = 1e-3


def vetted_train(algorithm: Algorithm, block: Block) -> Update:
    shared = [block.start, *block.server.values()]
    versions = [tensor._version for tensor in shared]
    update, name = algorithm.train(block), type(algorithm).__name__
    if versions != [tensor._version for tensor in shared]:
        raise BadInput(f"{name}.train changed block.start or block.server in place. Work on a copy.")
    if not isinstance(update, Update):
        raise BadInput(f"{name}.train returned a {type(update).__name__}. Return an mpifed.Update.")
    for given, declared in ((update.state, "client_state"), (update.sums, "server_state")):
        for key in given.keys() - set(getattr(algorithm, declared)):
            raise BadInput(f"{name}.train returned {key!r}, which is not declared. Add it to {name}.{declared}.")
    vectors_fit = all(rows.shape == block.start.shape for rows in (update.delta, *update.sums.values()))
    if not vectors_fit or any(rows.shape[:1] != block.start.shape[:1] for rows in update.state.values()):
        raise BadInput(
            f"{name}.train should return one row a client, with delta and sums shaped like block.start. Fix it."
        )
    return update


def vetted_finish(algorithm: Algorithm, update: Tensor, server: dict[str, Tensor]) -> Tensor:
    finished = algorithm.finish(update, server)
    if not isinstance(finished, Tensor) or finished.shape != update.shape:
        raise BadInput(f"{type(algorithm).__name__}.finish should return a tensor shaped like its update. Fix it.")
    return finished


def compare_with_alone(algorithm: Algorithm, in_block: Tensor, alone: Tensor) -> None:
    """One client's difference, trained both ways."""
    if (in_block - alone).norm() > _BEYOND_ROUNDING * alone.norm():
        _warn_of_mixed_rows(type(algorithm).__name__)


@cache  # once is enough
def _warn_of_mixed_rows(name: str) -> None:
    log.warning(
        f"{name}.train gives a client another update alone than in a block, so the results depend on the "
        'number of ranks. Take norms, means and the like with dim=1, or set run.engine = "single".'
    )
