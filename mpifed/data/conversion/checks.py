"""What every portion of samples must be like, whichever reader made it."""

from dataclasses import replace

import numpy as np

from mpifed.data.arrays import fields_of, holds_numbers, holds_text
from mpifed.data.samples import Samples
from mpifed.errors import BadInput
from mpifed.ragged import Array


def checked(samples: Samples) -> Samples:
    """Return the samples with a lone number as a vector of one, or raise BadInput if their arrays do not fit."""
    _check_shapes(samples)
    if len(samples.y):
        _check_types(samples)
    client = samples.client
    if client is not None and client.dtype.kind == "f" and np.isnan(client).any():
        raise samples.error(int(np.isnan(client).argmax()), "the client id is NaN. Give each sample a client.")
    if samples.x.ndim == 1 and not samples.x.dtype.names:
        return replace(samples, x=samples.x[:, None])
    return samples


def _check_shapes(samples: Samples) -> None:
    x = samples.x
    y = samples.y
    if not x.ndim or not y.ndim or len(x) != len(y):
        raise BadInput(
            f"{samples.origin} has inputs of shape {x.shape} and labels of {y.shape}. Give one label a sample."
        )
    client = samples.client
    if client is not None and client.shape not in ((), (len(y),)):
        raise BadInput(f"{samples.origin} has {len(y)} samples, but client ids of shape {client.shape}. Give one each.")


def _check_types(samples: Samples) -> None:
    if not all(holds_numbers(values) and values.size for values in fields_of(samples.x).values()):
        raise BadInput(
            f"{samples.origin} has inputs that are not all numbers. Fill any gaps, or for text set data.tokenizer."
        )
    for name, values in (("labels", samples.y), ("client ids", samples.client)):
        if values is not None and not _holds_numbers_or_text(values):
            raise BadInput(f"{samples.origin} has {name} that are neither numbers nor text. Fill any gaps.")


def _holds_numbers_or_text(values: Array) -> bool:
    return values.size > 0 and (holds_numbers(values) or holds_text(values))
