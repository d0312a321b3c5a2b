"""What saved weights were trained on, as a checkpoint or an export records it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from mpifed.data.federation import TRAINED
from mpifed.errors import reading_file
from mpifed.ragged import Array
from mpifed.storage.checkpoint import Checkpoint, read_checkpoint


@dataclass(frozen=True)
class Provenance:
    """The data that a model was trained on. Whatever is not known is None or empty."""

    classes: list[Any] | None = None
    """The label of each class number."""
    encoding: Mapping[str, Any] = field(default_factory=dict)
    """How text or a table became the inputs."""
    label_columns: list[str] | str | None = None
    scale: float | None = None
    standardization: tuple[Array, Array] | None = None
    """The mean and the deviation that standardized the scaled inputs."""
    trained: Array | None = None
    """The identities of the training samples. An export has none, since they would tell who took part."""
    sample_digests: Mapping[str, str] | None = None
    """As `Federation.sample_digests` gives them."""
    fingerprints: Mapping[str, str | None] = field(default_factory=dict)
    """The run's fingerprints, which are all that version 1.0.0 recorded of the samples."""


def read_provenance(file: Path) -> Provenance:
    """Return the provenance of saved weights. A state dict has one only if `mpifed export` wrote it beside it."""
    if h5py.is_hdf5(file):
        return provenance_of(read_checkpoint(file, "Name a run's folder, or its checkpoint.h5."))
    description = file.with_name(f"{file.stem}.inputs.json")
    if not description.is_file():
        return Provenance()
    with reading_file(description, f"Cannot read {description}", "Export the model again."):
        inputs = json.loads(description.read_bytes())
        return Provenance(
            classes=inputs["labels"],
            encoding=inputs,
            scale=inputs["input_scale"],
            standardization=(np.array(inputs["input_mean"]), np.array(inputs["input_deviation"])),
            sample_digests=inputs.get("digests"),
            fingerprints=inputs.get("fingerprints", {}),
        )


def provenance_of(checkpoint: Checkpoint) -> Provenance:
    def stored(name: str) -> Any:
        return json.loads(checkpoint.attributes[name])

    return Provenance(
        classes=stored("labels"),
        encoding=stored("encoding"),
        label_columns=stored("config")["data"].get("label"),
        scale=float(checkpoint.attributes["input_scale"]),
        standardization=(checkpoint.arrays["input_mean"], checkpoint.arrays["input_deviation"]),
        trained=checkpoint.arrays.get(TRAINED),
        sample_digests=stored("samples").get("digests"),
        fingerprints=stored("fingerprints"),
    )
