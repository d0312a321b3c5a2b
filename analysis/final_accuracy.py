"""The final accuracy of each setting of a sweep, over its seeds.

python analysis/final_accuracy.py runs/demo
"""

import sys

import mpifed

rounds = mpifed.read_runs(sys.argv[1])
final = rounds.dropna(subset="test_accuracy").groupby("run").tail(1)
settings = [name for name in final if "." in name or name in ("case", "variant")] or ["round"]
print(final.groupby(settings, dropna=False).test_accuracy.agg(["mean", "std", "count"]).to_string())
