"""The files in a run's folder: its trace, its checkpoints, and the claim that gives the folder one writer."""
