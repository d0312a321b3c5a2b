"""What happens to an update between its client and the server's step: the stages, and then an aggregator.

Attacks, compression, privacy and robust rules all act on the normalized update u. That is Delta / A where the
algorithm divides a client's difference Delta by a normalizer A, as FedNova does, and Delta itself otherwise.
"""
