"""Accuracy against epsilon."""

from common import evaluated, final, show, tuned, with_rate

EPSILON, CLIP_NORM = "privacy.epsilon", "privacy.clip_norm"

rows = final(evaluated())
rows["setting"] = list(zip(rows["local.lr"], rows[CLIP_NORM], strict=True))
best = tuned(rows, by=["method", EPSILON], over="setting").groupby(["method", EPSILON])
show(best.apply(lambda runs: f"{with_rate(runs)}, C {runs[CLIP_NORM].iloc[0]:g}").unstack().add_prefix("epsilon "))
