"""Local steps, gradients and predictions for a block of clients.

`base` says what an engine offers, and `choice` picks one of the three: `compiled` for a graph of known layers on a CPU,
`stacked` for a chain on a GPU, and `single` for any other module.
"""
