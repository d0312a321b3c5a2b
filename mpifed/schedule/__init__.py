"""Who trains, for how many steps, and when they arrive: the simulated clock, in NumPy alone.

A `Policy` plans one round at a time as an array of jobs. `policy.py` has that interface, and `cohorts/` the built-in
policies. The `Workload` makes each job, with its steps from a rule in `work/` and its times from `devices/`.
"""
