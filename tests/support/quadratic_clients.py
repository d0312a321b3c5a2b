"""Small quadratic federations. Client i has the loss |x - e_i|^2 / 2, so its local training has a closed form."""

import numpy as np

OPTIMA = np.array([[4.0, 1.0, -2.0], [-3.0, 2.0, 1.0], [1.0, -2.0, 0.5], [-0.5, 0.5, 1.0]])
STEPS = [1, 2, 3, 5]
LR = 0.1
QUADRATICS = {
    "rounds": 4,
    "data": {"kind": "quadratic", "optima": OPTIMA.tolist()},
    "algorithm": {"kind": "fedavg"},
    "work": {"kind": "steps", "steps": STEPS},
    "local": {"lr": LR},
    "run": {"dtype": "float64", "device": "cpu"},
}


def trained_delta(client, start):
    """Return what a client of QUADRATICS sends, when it starts from that model."""
    return (1 - (1 - LR) ** STEPS[client]) * (OPTIMA[client] - start)


def many_clients(clients):
    """Return the settings of a federation whose clients each take one cheap step."""
    return {"data": {"kind": "quadratic", "clients": clients, "dimension": 50}, "work": {"kind": "steps", "steps": 1}}
