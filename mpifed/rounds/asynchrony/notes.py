"""Noticing a user's algorithm that leaves notes for its `train` in each round."""

from mpifed.algorithms.base import Algorithm
from mpifed.user_code import attributes
from mpifed.user_code.shared_variables import SharedVariables


class NoteWatch:
    """Tells whether an algorithm's attributes, or its class's and module's variables, change between two trainings.

    `coefficients` may keep a round's numbers there. A job that was trained ahead would have read an earlier round's.
    """

    def __init__(self, algorithm: Algorithm) -> None:
        self._algorithm = algorithm
        self._variables = SharedVariables(type(algorithm))
        self._after_training: attributes.Snapshot | None = None

    def end_training(self) -> None:
        self._after_training = self._snapshot()

    def changed(self) -> list[str]:
        """Return the names of what has changed since the last training ended."""
        if self._after_training is None:
            return []
        return attributes.changed(self._after_training, self._snapshot())

    def _snapshot(self) -> attributes.Snapshot:
        return attributes.snapshot(self._algorithm, "self.") | self._variables.snapshot()
