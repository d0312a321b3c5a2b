"""The clients that the data itself names."""

from typing import ClassVar

from mpifed.data.corpus import Corpus
from mpifed.data.partitions.base import Partition
from mpifed.data.partitions.iid import Iid
from mpifed.errors import BadInput
from mpifed.experiment.fields import Clients, setting
from mpifed.experiment.partition import PartitionSettings
from mpifed.ragged import Array


class Natural(Partition):
    """Each sample stays with its own client. Data that names no clients is dealt out evenly instead."""

    class Settings(PartitionSettings):
        clients: Clients | None = setting("Must match the data's own count, if set", None)

        keeps_clients: ClassVar[bool] = True

        def for_data_without_clients(self) -> PartitionSettings:
            return Iid.Settings.model_validate(self.model_dump(exclude_none=True) | {"kind": "iid"})

    settings: Settings

    def assign(self, corpus: Corpus, training_rows: Array, seed: int) -> tuple[Array, Array]:
        if self.settings.clients not in (None, len(corpus.names)):
            raise BadInput(
                f"partition.clients is {self.settings.clients}, but the data has {len(corpus.names)} clients of "
                "its own. Remove it, or set partition.kind = iid to deal the samples anew."
            )
        return corpus.owner, corpus.names
