"""The trials that a module and its loss go through on real samples, so that their faults show before any training.

In their order, they ask:

- `tensors`: can its tensors be trained and averaged?
- `input_dtype`: does it take the samples as floats, or as tokens?
- `first_step`: do its outputs fit the task? Is the user's `loss` a mean, with no broadcast?
- `state`: which buffers does it change? Does it keep `hidden_state`? Is anything `unsaved` by its state dict?
- `causality`: can it read next-token targets off its inputs?

The other files are their tools.
"""
