"""BatchNorm, GroupNorm and LayerNorm: out = weight (x - mean) / sqrt(variance + epsilon) + bias.

x is [groups, channels, rows, columns, batch], and each group has a mean and a variance for each sample. Under BatchNorm
a group is one channel, and its samples share theirs. Under LayerNorm, all groups have the same weights.

The kernels work on runs, which are the columns and the samples of one row. A statistic is repeated to a run's length.
"""

import math
from typing import Any

from mpifed.engine.compiled.kernels.arrays import add, copy, fill, padded, total
from mpifed.engine.compiled.kernels.batch_pass import BatchPass, region, weights_of
from mpifed.engine.compiled.kernels.bias import bias_of
from mpifed.engine.compiled.kernels.solver import SolverStep, submit_gradient
from mpifed.engine.compiled.kernels.vectors import Pointer, at, fma, inlined, kernel, lanes, load, sqrt, store, where


def forward(layer: Any, batch: BatchPass) -> None:
    """Set out, which `then_relu` also rectifies. Save each group's mean and its gain, 1 / sqrt(variance + epsilon)."""
    size = batch.size
    run = layer.columns * size
    plane = layer.rows * run
    mean = _run_of_scratch(layer, batch, 0)
    gain = _run_of_scratch(layer, batch, 1)
    measures = _measures_the_batch(layer, batch)
    if measures and layer.counter >= 0:
        batch.counters[layer.counter] += 1
    least = 0.0 if layer.then_relu else -math.inf

    for group in range(layer.groups):
        x = at(region(batch, layer.input), group * layer.channels * plane)
        out = at(region(batch, layer.output), group * layer.channels * plane)
        if measures:
            _measure(layer, batch, group, x, mean, gain)
        else:
            fill(mean, run, batch.statistics[layer.running_mean + group])
            fill(gain, size, batch.statistics[layer.running_variance + group])
        for b in range(0, size, lanes(x)):
            store(gain, b, size, 1.0 / sqrt(load(gain, b, size) + layer.epsilon))
        _repeat(gain, size, run)
        copy(_saved(layer, batch, group, 0), mean, size)
        copy(_saved(layer, batch, group, 1), gain, size)

        for c in range(layer.channels):
            number = (group * layer.channels + c) % layer.weight_size
            weight = weights_of(layer, batch)[number] if layer.weight >= 0 else 1.0
            bias = bias_of(layer, batch)[number]
            for row in range(c * plane, (c + 1) * plane, run):
                for n in range(0, run, lanes(x)):
                    normalized = (load(at(x, row), n, run) - load(mean, n, run)) * load(gain, n, run)
                    value = fma(normalized, weight, bias)
                    store(at(out, row), n, run, where(value < least, least, value))


def backward(layer: Any, batch: BatchPass, step: SolverStep) -> None:
    """Set dx in the place of dout, and submit dweight and dbias.

    With e = weight dout and z = (x - mean) gain, dx = gain (e - the group's mean of e - z times that of e z).
    The two means fall away where the statistics are the running ones.
    """
    size = batch.size
    run = layer.columns * size
    plane = layer.rows * run
    mean = _run_of_scratch(layer, batch, 0)
    gain = _run_of_scratch(layer, batch, 1)
    mean_e = _run_of_scratch(layer, batch, 2)
    mean_ez = _run_of_scratch(layer, batch, 3)
    sum_dout = _run_of_scratch(layer, batch, 4)
    sum_dout_z = _run_of_scratch(layer, batch, 5)
    dweight = batch.gradient_piece
    dbias = at(dweight, layer.weight_size)
    fill(dweight, 2 * layer.weight_size, 0.0)

    for group in range(layer.groups):
        start = group * layer.channels * plane
        x = at(region(batch, layer.input), start)
        out = at(region(batch, layer.output), start)
        dout = at(region(batch, layer.output_gradient), start)
        copy(mean, _saved(layer, batch, group, 0), size)
        copy(gain, _saved(layer, batch, group, 1), size)
        _repeat(mean, size, run)
        _repeat(gain, size, run)
        fill(mean_e, size, 0.0)
        fill(mean_ez, size, 0.0)

        for c in range(layer.channels):
            fill(sum_dout, run, 0.0)
            fill(sum_dout_z, run, 0.0)
            for row in range(c * plane, (c + 1) * plane, run):
                for n in range(0, run, lanes(x)):
                    gradient = load(at(dout, row), n, run)
                    if layer.then_relu:
                        gradient = where(load(at(out, row), n, run) <= 0.0, 0.0, gradient)
                        store(at(dout, row), n, run, gradient)
                    z = (load(at(x, row), n, run) - load(mean, n, run)) * load(gain, n, run)
                    store(sum_dout, n, run, load(sum_dout, n, run) + gradient)
                    store(sum_dout_z, n, run, fma(gradient, z, load(sum_dout_z, n, run)))
            _add_up_columns(sum_dout, size, run)
            _add_up_columns(sum_dout_z, size, run)
            number = (group * layer.channels + c) % layer.weight_size
            dbias[number] += total(sum_dout, size)
            dweight[number] += total(sum_dout_z, size)
            if _measures_the_batch(layer, batch):
                weight = weights_of(layer, batch)[number] if layer.weight >= 0 else 1.0
                for b in range(0, size, lanes(x)):
                    store(mean_e, b, size, fma(load(sum_dout, b, size), weight, load(mean_e, b, size)))
                    store(mean_ez, b, size, fma(load(sum_dout_z, b, size), weight, load(mean_ez, b, size)))

        if layer.needs_input_gradient:
            _sums_to_means(layer, batch, mean_e)
            _sums_to_means(layer, batch, mean_ez)
            for c in range(layer.channels):
                number = (group * layer.channels + c) % layer.weight_size
                weight = weights_of(layer, batch)[number] if layer.weight >= 0 else 1.0
                for row in range(c * plane, (c + 1) * plane, run):
                    for n in range(0, run, lanes(x)):
                        z = (load(at(x, row), n, run) - load(mean, n, run)) * load(gain, n, run)
                        e = load(at(dout, row), n, run) * weight
                        dz = e - fma(z, load(mean_ez, n, run), load(mean_e, n, run))
                        store(at(dout, row), n, run, dz * load(gain, n, run))

    if layer.trains_weight:
        submit_gradient(step, layer.weight, dweight, layer.weight_size)
    if layer.trains_bias:
        submit_gradient(step, layer.bias, dbias, layer.weight_size)


@inlined
def _measures_the_batch(layer: Any, batch: BatchPass) -> Any:
    """Return whether the statistics are the batch's own. One value has no variance, and takes the running ones."""
    if not layer.is_batch_norm:
        return True
    return batch.is_training and layer.trains_on_batch and _group_size(layer, batch) > 1


@inlined
def _group_size(layer: Any, batch: BatchPass) -> Any:
    """Return how many values share a mean."""
    return layer.channels * layer.rows * layer.columns * (batch.size if layer.is_batch_norm else 1)


@kernel
def _measure(layer: Any, batch: BatchPass, group: int, x: Pointer, mean: Pointer, variance: Pointer) -> None:
    """Set a group's mean and its variance, and move any running statistics towards them."""
    size = batch.size
    run = layer.columns * size
    end = layer.channels * layer.rows * run
    fill(mean, run, 0.0)
    for row in range(0, end, run):
        add(mean, mean, at(x, row), run)
    _add_up_columns(mean, size, run)
    _sums_to_means(layer, batch, mean)

    fill(variance, run, 0.0)
    for row in range(0, end, run):
        for n in range(0, run, lanes(x)):
            deviation = load(at(x, row), n, run) - load(mean, n, run)
            store(variance, n, run, fma(deviation, deviation, load(variance, n, run)))
    _add_up_columns(variance, size, run)
    _sums_to_means(layer, batch, variance)

    if layer.updates_statistics:
        count = _group_size(layer, batch)
        _move_towards(at(batch.statistics, layer.running_mean + group), mean[0], layer.momentum)
        unbiased = variance[0] * count / (count - 1)
        _move_towards(at(batch.statistics, layer.running_variance + group), unbiased, layer.momentum)


@inlined
def _move_towards(statistic: Pointer, measured: float, momentum: float) -> None:
    statistic[0] = (1 - momentum) * statistic[0] + momentum * measured


@kernel
def _add_up_columns(sums: Pointer, size: int, run: int) -> None:
    """Add each later column of a run to its first."""
    for column in range(size, run, size):
        add(sums, sums, at(sums, column), size)


@kernel
def _sums_to_means(layer: Any, batch: BatchPass, sums: Pointer) -> None:
    """Turn a group's sums for each sample into a run of its means."""
    size = batch.size
    if layer.is_batch_norm:
        fill(sums, size, total(sums, size))
    count = _group_size(layer, batch)
    for b in range(0, size, lanes(sums)):
        store(sums, b, size, load(sums, b, size) / count)
    _repeat(sums, size, layer.columns * size)


@kernel
def _repeat(values: Pointer, size: int, run: int) -> None:
    """Copy a run's first column to its others."""
    done = size
    while done < run:
        copy(at(values, done), values, min(done, run - done))
        done *= 2


@inlined
def _run_of_scratch(layer: Any, batch: BatchPass, number: int) -> Pointer:
    return at(batch.scratch, number * padded(layer.columns * batch.size, batch.scratch))


@inlined
def _saved(layer: Any, batch: BatchPass, group: int, statistic: int) -> Pointer:
    return at(region(batch, layer.saved), (2 * group + statistic) * batch.size)
