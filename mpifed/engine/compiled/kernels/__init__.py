"""The code that Numba compiles. Shapes come at run time, so one compilation serves every model.

Start at `entry_points.descend`, which gathers a batch and calls `network`, which calls a module of `layers` for each.

- A layer's input is `x` and its output is `out`. The loss's gradients with respect to them are `dx` and `dout`.
- Activations are [features, batch], and `b` counts the samples. With the batch last, a row of an image is one
  contiguous run, and every layer works on whole SIMD vectors. Parameters keep torch's layout.
- Arrays are plain pointers. A matrix's *pitch* is the distance from one of its rows to the next.

Vectors always run along a result and never along a sum, except in `dots`, `dot` and `total`, whose lanes are fixed.
So the order of each sum follows from the shapes alone, and the bits do not depend on the CPU's vector width.

Numba optimizes a function again inside each of its callers. So each helper that calls `matmul` would slow compiling,
and the backward passes are written out in one piece.
"""
