"""The reader that an experiment asks for."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from mpifed.data.readers import arrays, federated, generated, images, parquet, tables
from mpifed.data.samples import Source
from mpifed.experiment.data import DataFile, Images, Quadratic, Synthetic, Tabular, UserData
from mpifed.experiment.schema import Experiment
from mpifed.files.references import resolve
from mpifed.files.text import existing


def source_of(experiment: Experiment, downloads: Path, factory: Callable[..., Any] | None) -> Source:
    data = experiment.data
    match data:
        case Synthetic():
            return generated.synthetic_source(data)
        case Quadratic():
            return Source(lambda: generated.quadratic(data, experiment.seed))
        case Images():
            return images.image_source(data, downloads)
        case UserData():
            return Source(lambda: arrays.factory_samples(factory or resolve(data.factory), data.args, data.factory))
        case Tabular():
            path = existing(data.path)
            return (
                Source(lambda: tables.csv_samples(data), [path]) if data.kind == "csv" else parquet.parquet_source(data)
            )
        case DataFile():
            path = existing(data.path)
            if data.kind == "npz":
                return Source(lambda: arrays.npz_samples(path), [path])
            return federated.leaf_source(path) if data.kind == "leaf" else federated.tff_source(path)
