"""The layers. Each module has `forward(layer, batch)` and `backward(layer, batch, step)`, and is compiled by itself.

`backward` sets dx if the layer `needs_input_gradient`, and then submits the gradients of the parameters that it trains.
"""
