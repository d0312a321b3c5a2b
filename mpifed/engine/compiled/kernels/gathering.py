"""A batch from the stored samples, augmented and standardized as `SampleStore` does it."""

from typing import Any

from mpifed.engine.compiled.kernels.arrays import padded, transpose
from mpifed.engine.compiled.kernels.augmentation import crop_and_flip
from mpifed.engine.compiled.kernels.batch_pass import BatchPass, region
from mpifed.engine.compiled.kernels.constants import PURPOSE_AUGMENT
from mpifed.engine.compiled.kernels.layers.dense import uses_dots
from mpifed.engine.compiled.kernels.shuffling import derive
from mpifed.engine.compiled.kernels.stored_values import load_bytes, read_integer
from mpifed.engine.compiled.kernels.vectors import (
    Pointer,
    at,
    inlined,
    lanes,
    load,
    pointer,
    prefetch,
    store,
    values_a_line,
)
from mpifed.engine.compiled.program import Program, SampleArrays

_LINES_AHEAD = 16
_SAMPLES_AHEAD = 6
_SHORT_SAMPLE = 128


@inlined
def gather_inputs(
    program: Program, samples: SampleArrays, rows: Pointer, rows_known: int, key: Any, batch: BatchPass
) -> None:
    """Set x[i, b] = (stored[rows[b], i] - mean[i]) gain[i], where x is the network's input.

    The batch is the first of the `rows_known` rows, and the others are only prefetched. It is gathered into
    `batch.samples`, as [batch, inputs], and transposed from there.
    """
    inputs = program.input_size
    mean = pointer(samples.mean)
    gain = pointer(samples.gain)
    pitch = padded(inputs, mean)
    ahead = _samples_ahead(program, batch.size)
    for b in range(batch.size):
        if b + ahead < rows_known:
            _prefetch_sample(program, samples, rows[b + ahead])
        start = rows[b] * inputs
        sample = at(batch.samples, b * pitch)
        raw = sample
        if samples.image_columns:
            crop_and_flip(raw, samples, start, inputs, derive(derive(key, PURPOSE_AUGMENT), b))
        elif samples.integer_size:
            for i in range(inputs):
                raw[i] = read_integer(samples, start + i)
        elif len(samples.raw_bytes):  # Plain pixels are converted and standardized in one pass.
            for i in range(0, inputs, lanes(mean)):
                pixels = load_bytes(at(pointer(samples.raw_bytes), start + i), inputs - i, mean)
                store(sample, i, pitch, (pixels - load(mean, i, pitch)) * load(gain, i, pitch))
            continue
        else:
            raw = at(pointer(samples.floats), start)
        for i in range(0, inputs, lanes(mean)):
            store(sample, i, pitch, (load(raw, i, inputs) - load(mean, i, pitch)) * load(gain, i, pitch))
    first = program.layers[0]
    if not (first.is_first and uses_dots(first, batch)):
        transpose(region(batch, 0), batch.pitch, batch.samples, pitch, batch.size, inputs)


@inlined
def gather_targets(program: Program, samples: SampleArrays, rows: Pointer, batch: BatchPass) -> None:
    """Set targets[b] to the label of rows[b], or targets[o, b] to its real target o."""
    targets = region(batch, program.targets_region)
    labels = pointer(samples.labels)
    real_targets = pointer(samples.real_targets)
    outputs = program.output_size
    for b in range(batch.size):
        if len(samples.labels):
            targets[b] = labels[rows[b]]
        else:
            for o in range(outputs):
                targets[o * batch.pitch + b] = real_targets[rows[b] * outputs + o]


@inlined
def prefetch_first(program: Program, samples: SampleArrays, rows: Pointer, batch_size: int) -> None:
    """Ask for the first samples of an epoch, for which no earlier sample's gathering does."""
    for b in range(_samples_ahead(program, batch_size)):
        _prefetch_sample(program, samples, rows[b])


@inlined
def _samples_ahead(program: Program, batch_size: int) -> int:
    """A few short samples are gathered sooner than memory answers. So they are asked for a whole step ahead."""
    return batch_size if program.input_size <= _SHORT_SAMPLE else min(_SAMPLES_AHEAD, batch_size)


@inlined
def _prefetch_sample(program: Program, samples: SampleArrays, row: int) -> None:
    """Ask for a sample and its label. The CPU cannot guess which shuffled sample is next."""
    inputs = program.input_size
    if len(samples.raw_bytes):
        _prefetch_start(at(pointer(samples.raw_bytes), row * inputs), inputs)
    if len(samples.floats):
        _prefetch_start(at(pointer(samples.floats), row * inputs), inputs)
    if len(samples.labels):
        prefetch(at(pointer(samples.labels), row))


@inlined
def _prefetch_start(values: Pointer, size: int) -> None:
    """Ask for the first few lines. The CPU follows a long sample by itself."""
    line = values_a_line(values)
    for i in range(0, min(size + line - 1, _LINES_AHEAD * line), line):
        prefetch(at(values, i))
