"""Each rule's accuracy without attackers, and whom multi-Krum rejects."""

from common import FOLDER, evaluated, final, show, tuned, with_rate

import mpifed

RULE = "aggregator.kind"


def rejected_shares(runs):
    steps = [mpifed.read_trace(FOLDER / run).updates.query("coefficient == 0").steps for run in runs.run]
    fast, slow = (sum(one.between(*span).mean() for one in steps) / len(steps) for span in ((17, 20), (1, 4)))
    return f"{fast:.0%} fastest, {slow:.0%} slowest"


rows = final(evaluated())
show(tuned(rows, by=["method", RULE]).groupby(["method", RULE]).apply(with_rate).unstack())
print("The four fastest and the four slowest clients' shares of multi-Krum's rejections:\n")
krum = rows[rows[RULE] == "multi_krum"]
show(krum.groupby(["method", "local.lr"]).apply(rejected_shares).unstack().add_prefix("rate "))
