"""What FedNova's gain is made of, and whether its momentum correction matters."""

import pandas as pd
from common import evaluated, final, main, scored, tuned, with_rate

CASES = {
    "fedavg": "FedAvg",
    "fedavg_long_step": "FedAvg with `server.lr` = 3.2: the longer step alone",
    "fednova_harmonic": 'FedNova with `"harmonic"`: the corrected weights alone',
    "fednova": "FedNova: both",
    "momentum_fedavg": "Momentum, FedAvg",
    "momentum_by_steps": 'Momentum, FedNova with `normalize_by = "steps"`',
    "momentum_by_solver": "Momentum, FedNova with the solver's normalizer",
}


def collect(folder):
    return scored(final(evaluated(folder)), "case", "step_scale")


def tables(results):
    cases = tuned(results, by=["case"]).groupby("case")
    table = pd.DataFrame({"accuracy (rate)": cases.apply(with_rate), "step_scale": cases.step_scale.mean().round(2)})
    yield table.loc[list(CASES)].rename(CASES)


if __name__ == "__main__":
    main(collect, tables)
