"""Where each layer's values and gradients lie in the workspace. Sizes and offsets count the values of one sample.

The network's input comes first, then the layers' outputs, and then a few regions in which the gradients take turns.
"""

from collections.abc import Sequence

from mpifed.engine.compiled.lowering import Layer
from mpifed.engine.compiled.program import LayerKind

_GIVE_THEIR_INPUT = (LayerKind.BRANCH, LayerKind.UNUSED)
_MAY_OVERWRITE_THEIR_INPUT = (LayerKind.RELU, LayerKind.TANH, LayerKind.DROPOUT)
_NEED_THEIR_OUTPUT = (LayerKind.RELU, LayerKind.TANH, LayerKind.LOG_SOFTMAX)
_OVERWRITE_THEIR_GRADIENT = (
    *_MAY_OVERWRITE_THEIR_INPUT,
    LayerKind.LEAKY_RELU,
    LayerKind.CLAMP,
    LayerKind.SILU,
    LayerKind.GELU,
    LayerKind.TANH_GELU,
    LayerKind.LOG_SOFTMAX,
    LayerKind.NORMALIZATION,
    LayerKind.OFFSET,
    LayerKind.UNUSED,
)


def assign_regions(layers: Sequence[Layer]) -> int:
    """Give each layer its regions, and return where the last one ends."""
    end = _assign_outputs(layers)
    _mark_needed_gradients(layers)
    return _assign_gradients(layers, start=end)


def _assign_outputs(layers: Sequence[Layer]) -> int:
    """Give each value a region. It takes that of its input where the backward pass can do without that."""
    regions = [0]
    needed = {layer["source"] for layer in layers if layer["kind"] == LayerKind.BRANCH}
    end: int = layers[0]["input_size"]
    for value, layer in enumerate(layers, start=1):
        kind = layer["kind"]
        base = layer["base_source"]
        layer["input"] = regions[layer["source"]]
        layer["base"] = regions[base or 0]
        if kind in _GIVE_THEIR_INPUT or (kind in _MAY_OVERWRITE_THEIR_INPUT and layer["source"] not in needed):
            layer["output"] = layer["input"]
        elif base is not None and base not in needed:
            layer["output"] = layer["base"]
        else:
            layer["output"] = end
            end += layer["output_size"]
        regions.append(layer["output"])
        if kind in _NEED_THEIR_OUTPUT or kind in _GIVE_THEIR_INPUT or layer.get("then_relu"):
            needed.add(value)

        layer["saved"] = end
        if kind in (LayerKind.POOL, LayerKind.DROPOUT):
            end += layer["output_size"]
        elif kind == LayerKind.NORMALIZATION:
            end += 2 * layer["groups"]
    return end


def _mark_needed_gradients(layers: Sequence[Layer]) -> None:
    """A value needs a gradient if a trained parameter goes into it."""
    needs = [False]
    for layer in layers:
        layer["needs_input_gradient"] = needs[layer["source"]]
        needs_for_inputs = layer["needs_input_gradient"] or needs[layer["base_source"] or 0]
        layer["needs_output_gradient"] = needs_for_inputs or layer["trains_weight"] or layer["trains_bias"]
        needs.append(layer["needs_output_gradient"])


def _assign_gradients(layers: Sequence[Layer], start: int) -> int:
    """Go through the backward pass. A region is free again once its gradient has been passed on."""
    widest = max(layer["output_size"] for layer in layers if layer["needs_output_gradient"])
    end = start + widest
    gradients = {len(layers): start}
    free: list[int] = []
    for value in range(len(layers), 0, -1):
        layer = layers[value - 1]
        if not layer["needs_output_gradient"]:
            continue
        source = layer["source"]
        layer["output_gradient"] = gradients.pop(value)
        heir = source if layer["kind"] in _OVERWRITE_THEIR_GRADIENT else layer["base_source"]
        if heir is not None:
            gradients[heir] = layer["output_gradient"]
        if layer["needs_input_gradient"] and source not in gradients:
            if not free:
                free.append(end)
                end += widest
            gradients[source] = free.pop()
        layer["input_gradient"] = gradients.get(source, 0)
        if heir is None:
            free.append(layer["output_gradient"])
    return int(end)
