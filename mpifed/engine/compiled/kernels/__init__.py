"""What Numba compiles. Shapes come at run time, so one compilation serves every model.

Activations are [features, batch]. With the batch last, a row of an image is one contiguous run, and every layer works
on whole vectors. Parameters keep torch's layout.

Vectors always run along a result and never along a sum, except in `dots` and `total`, whose lanes are fixed. So the
order of each sum follows from the shapes alone, and the bits do not depend on the CPU's vector width.
"""
