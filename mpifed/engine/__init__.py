"""Local steps, gradients and predictions for a block of clients.

`base` says what an engine offers, and `choice` picks one of the four: `compiled` for a graph of known layers on a CPU,
`stacked` for a chain on a GPU, `vmapped` for any other module on a GPU, and `single` for what is left.
"""
