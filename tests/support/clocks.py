"""Settings for the tests of the clock: quadratic clients, whose training costs next to nothing."""

from pathlib import Path


def clients_at(*step_seconds):
    """Return one round of one step, for clients with those speeds."""
    return {
        "rounds": 1,
        "data": {"kind": "quadratic", "clients": len(step_seconds), "dimension": 2},
        "clock": {"step_seconds": list(step_seconds)},
        "work": {"kind": "steps", "steps": 1},
        "run": {"engine": "stacked"},
    }


def six_points(**data):
    """Return six clients of equal speed, whose optima are 0 to 5."""
    return {
        "data": {"kind": "quadratic", "optima": [[float(n)] for n in range(6)], **data},
        "work": {"kind": "steps", "steps": 1},
        "run": {"eval_every": 0},
    }


def leaving_at(*ends):
    """Return settings under which each client is online from the start until its end."""
    rows = "".join(f"{client},0,{end}\n" for client, end in enumerate(ends))
    Path("online.csv").write_text("client,start,end\n" + rows)
    return {"clock": {"availability": "online.csv"}}
