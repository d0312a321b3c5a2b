"""The engine for chains on a GPU: many clients' steps in each torch kernel, which is what keeps a GPU busy.

Activations are [clients, *features, batch]. With the batch last, softmax, pooling and the copies behind a convolution
all run along contiguous memory. There is no autograd: each layer has its backward pass written out.
"""
