"""The stage that keeps the local solver's state on its client."""

from dataclasses import replace

from mpifed.algorithms.base import Update
from mpifed.algorithms.block import Block
from mpifed.engine.solvers import STEPS_TAKEN, state_names
from mpifed.experiment.local import SolverSettings
from mpifed.uploads.stage import Stage


class KeptSolver(Stage):
    """Under `local.keep_state`, makes client state of what the solver holds when a job ends. None of it is sent."""

    def __init__(self, solver: SolverSettings) -> None:
        self.client_state = state_names(solver)
        self.client_numbers = (STEPS_TAKEN,)

    def apply(self, update: Update, block: Block) -> Update:
        return replace(update, state={**update.state, **block.solver_state})
