"""Torch modules as functions of flat vectors, with the task that they learn.

Read `building` first: it makes a `Model` from a kind in `networks` and a task in `tasks`, gives it the weights of
`warm_start`, and puts it through the `trials`. The engines then use only `model` and `layout`.
"""
