"""From the whole model's graph to that of a slice, with what only training adds: the scaler and the masked logits."""

import math
from dataclasses import replace

from mpifed.capacity.slicing.analysis import ACTIVATIONS, NORMS, SliceableGraph, layer_of
from mpifed.engine.graph import LayerCall
from mpifed.errors import BadInput, abridged
from mpifed.experiment.capacity import level_name

DIVISION = "division"
"""The name of a call that divides by its option `by` or, if that is None, each class by a number of the client's."""


def narrowed(graph: SliceableGraph, width: float, scales: bool = False, masks: bool = False) -> list[LayerCall]:
    """Return the calls at that width. Their slots are still those of the whole model."""
    has_hidden_norms = any(call.name in NORMS and graph.is_hidden(call.inputs[0]) for call in graph.calls)
    scaled = NORMS if has_hidden_norms else ACTIVATIONS
    calls: list[LayerCall] = []
    new_numbers = [0]

    def divided(value: int, shape: tuple[int, ...], by: float | None) -> int:
        calls.append(LayerCall(DIVISION, (value,), (), {"by": by}, shape, shape))
        return len(calls)

    for number, whole in enumerate(graph.calls, start=1):
        call = _at_width(graph, number, width)
        inputs = [new_numbers[value] for value in call.inputs]
        if scales and call.name in scaled and graph.is_hidden(whole.inputs[0]):
            if call.name in NORMS and call.options.get("training", True):
                # To a norm that measures its input, x / r is the same as x with an epsilon of r^2 times its own. In
                # this form, running statistics are those of x, which is what evaluation normalizes.
                call = replace(call, options={**call.options, "eps": call.options["eps"] * width**2})
            else:
                inputs[0] = divided(inputs[0], call.input_shape, by=width)
        if masks and call.name == "log_softmax" and number == len(graph.calls):
            inputs[0] = divided(inputs[0], call.input_shape, by=None)
        calls.append(replace(call, inputs=tuple(inputs)))
        new_numbers.append(len(calls))

    if masks and calls[-1].name != "log_softmax":
        divided(len(calls), calls[-1].output_shape, by=None)
    return calls


def multiply_adds(graph: SliceableGraph, width: float) -> int:
    """Return the multiply-adds of the linear layers and the convolutions, for one sample at that width."""
    total = 0
    for call in narrowed(graph, width):
        if call.name in ("linear", "conv2d"):
            weight = call.options["weight"]
            for_each_output = math.prod(graph.cuts.shape(weight.name, weight.shape, width)[1:])
            total += for_each_output * math.prod(call.output_shape)
    return total


def check_groups(graph: SliceableGraph, width: float) -> None:
    """Refuse a width at which some GroupNorm's groups do not divide its channels."""
    unfit = _unfit_group_norm(graph, width)
    if unfit is None:
        return
    narrowest = min(graph.cuts.sizes[: graph.cuts.hidden])
    candidates = (count / narrowest for count in range(narrowest, 0, -1))
    fitting = [level_name(other) for other in candidates if not _unfit_group_norm(graph, float(level_name(other)))]
    weight = unfit.options["weight"]
    layer = f"The GroupNorm {layer_of(weight)}" if weight else "A GroupNorm"
    raise BadInput(
        f"{layer} has {unfit.input_shape[0]} channels at the width {width:g}, which its {unfit.options['num_groups']} "
        f"groups do not divide. Choose widths from {abridged(fitting, 16)}."
    )


def _unfit_group_norm(graph: SliceableGraph, width: float) -> LayerCall | None:
    norms = (call for call in narrowed(graph, width) if call.name == "group_norm")
    return next((call for call in norms if call.input_shape[0] % call.options["num_groups"]), None)


def _at_width(graph: SliceableGraph, number: int, width: float) -> LayerCall:
    """Return the call that gives that value, with its shapes and those of its options that count channels."""
    call = graph.calls[number - 1]
    input_shape = graph.value_shape(call.inputs[0], call.input_shape, width)
    options = dict(call.options)
    if call.name == "layer_norm":
        options["normalized_shape"] = input_shape[-len(options["normalized_shape"]) :]
    if call.name == "conv2d" and options["groups"] == call.input_shape[0] > 1:
        options["groups"] = input_shape[0]
    output_shape = graph.value_shape(number, call.output_shape, width)
    return replace(call, options=options, input_shape=input_shape, output_shape=output_shape)
