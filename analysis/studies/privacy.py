"""Accuracy against epsilon."""

from common import RATE, evaluated, final, main, scored, tuned, with_rate

EPSILON, CLIP_NORM = "privacy.epsilon", "privacy.clip_norm"


def collect(folder):
    return scored(final(evaluated(folder)), "method", EPSILON, CLIP_NORM)


def tables(results):
    best = tuned(results, by=["method", EPSILON], over=[RATE, CLIP_NORM]).groupby(["method", EPSILON])
    yield best.apply(lambda runs: f"{with_rate(runs)}, C {runs[CLIP_NORM].iloc[0]:g}").unstack().add_prefix("epsilon ")


if __name__ == "__main__":
    main(collect, tables)
