"""Everything that talks to other ranks. Only this package imports mpi4py."""
