"""Asynchronous policies as users would write them, and the cases that hold the schedules to any number of ranks."""

from mpifed.schedule.cohorts.fedcompass import FedCompass


class CopiedCompass(FedCompass):
    def aggregation_factors(self, arrivals):
        return arrivals.shares[arrivals.clients].sum()


class OldestTwo:
    """Waits for three updates and uses the oldest two, so that one is always held."""

    def run_round(self, server):
        while len(server.held) < 3:
            idle = server.idle
            server.start(idle, server.random.randint(1, 4, len(idle)) + server.memory.get("extra_steps", 0))
            server.wait(or_online=True)
        server.close_round(server.held[:2])


class OldestTwoByLoss(OldestTwo):
    def remember(self, memory, results):
        memory["extra_steps"] = int(1000 * results.losses.sum()) % 3


def policy(name):
    return {"kind": "python", "factory": f"{__file__}:{name}"}


_ROUGH = {"step_seconds": {"kind": "lognormal", "median": 1.0, "sigma": 0.7}, "jitter": 0.4, "dropout": 0.1}
_COMPASS = {"kind": "compass", "min_steps": 1, "max_steps": 4, "deadline_factor": 1.1}
_PERIODIC = {"kind": "periodic", "concurrency": 6, "seconds": 4.0}
_FEEDBACK = {"kind": "top_k", "share": 0.2, "error_feedback": True}
_SCHEDULES = {
    "compass": {"cohort": _COMPASS, "work": {"epochs": 1}, "rounds": 16},
    "periodic": {"cohort": _PERIODIC | {"hinge": {"after": 1}, "max_staleness": 2}, "rounds": 6},
    "periodic_private": {
        "cohort": _PERIODIC | {"seconds": 1.0},
        "privacy": {"clip_norm": 0.3, "noise_multiplier": 0.2},
        "algorithm": {"kind": "fedavg"},
        "rounds": 8,
    },
    "own_policy": {"cohort": policy("OldestTwoByLoss") | {"max_staleness": 3}, "compression": _FEEDBACK, "rounds": 6},
}
SCHEDULES = {name: case | {"clock": _ROUGH} for name, case in _SCHEDULES.items()}
"""On top of `BLOBS` and `NINE`."""
