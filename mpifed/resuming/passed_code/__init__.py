"""Noticing edits to the code behind objects that are passed from Python.

For a reference such as "mine.py:Net" the whole file counts. That will not do for an object, since its script or
notebook also holds what may change between launches:

    args = Namespace(gain=2.0, rounds=100)

    class Net(nn.Linear):
        def __init__(self, settings):
            super().__init__(60, 10)
            self.settings = settings

        def forward(self, x):
            return self.settings.gain * super().forward(x)

    mpifed.run({"rounds": args.rounds}, model=Net(args))

An edit of `forward` or of `gain` must be noticed. Raising `rounds` must extend the run, although the model holds that
number too. So only what the object reaches counts, and of an object of settings only the members that are read:

1. `CodeCollector` walks from the object to its class, its attributes, its functions and the variables that those read.
2. `SettingsUsage` learns from the source of those functions that `gain` is the only member of `settings` they read.
3. A second walk describes it all again, without the other members. Its descriptions are what gets a digest.

Where it is unclear whether something is read, it counts. The digests are stored with a run, so a change to how
anything is described makes stored runs look edited.
"""
