"""The engine for chains on a CPU: a client's whole descent in one native call.

`translation` turns a chain into a `Program`, `loading` compiles the `kernels` or finds them in the cache, and `engine`
calls them.
"""
