"""The engine for graphs of known layers on a CPU: a client's whole descent in one native call.

`translation` turns a graph into a `Program`, `loading` compiles the `kernels` or finds them in the cache, and `engine`
calls them.
"""
