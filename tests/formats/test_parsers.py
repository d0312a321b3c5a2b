"""Text files as people really save them, and damaged ones."""

import contextlib
import json
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from data_files import corpus, idx
from hypothesis import given, settings
from hypothesis import strategies as st

from mpifed import BadInput
from mpifed.data.readers.mnist import read_idx
from mpifed.experiment.clock import Clock
from mpifed.experiment.loading import draft_from
from mpifed.experiment.sweep import read_sweep
from mpifed.formats.plain_pickle import read_plain_pickle
from mpifed.launch.walltime import parse_walltime
from mpifed.schedule.devices.availability_file import read_availability
from mpifed.schedule.devices.drawing import draw_speeds

SAMPLES = "size,weight,label,client\n1.5,20,cat,Zoë\n-2.25,3e1,dog,Björn\n0.5,40,cat,Zoë\n"
LEAF = json.dumps(
    {
        "users": ["a", "é"],
        "num_samples": [2, 1],
        "user_data": {"a": {"x": [[1, 2.5], [3, 4]], "y": [0, 1]}, "é": {"x": [[5, 6]], "y": [1]}},
    },
    indent=1,
    ensure_ascii=False,
)
TOML = """# Zoë
rounds = 5
[local]
lr = 0.1
[work]
epochs = { low = 1, high = 2 }
[clock]
step_seconds = { kind = "uniform", low = 1, high = 2 }
"""


def described(found):
    return found.x.tolist(), found.y.tolist(), found.classes, found.names.tolist(), found.owner.tolist()


PARSERS = {
    "samples": (SAMPLES, lambda: described(corpus(kind="csv", path="file", client="client"))),
    "leaf": (LEAF, lambda: described(corpus(kind="leaf", path="file"))),
    "experiment": (TOML, lambda: draft_from(Path("file")).finish()),
    "sweep": (TOML + "[sweep]\nseed = [1, 2]\n[cases.a]\nlocal.mu = 1\n", lambda: read_sweep(Path("file"))),
    "devices": (
        "step_seconds,uplink_mbps\n1.5,2\n3,4.25\n",
        lambda: draw_speeds(Clock(devices="file"), 2, 0).uplink_mbps.tolist(),
    ),
    "availability": (
        "client,start,end,period\n0,0.5,2,10\n1,1,3.25,\n",
        lambda: read_availability("file", 2).end.tolist(),
    ),
}
BINARY = {
    "idx": (idx(np.arange(8).reshape(2, 2, 2)), lambda: read_idx(Path("file"), 3)),
    "pickle": (pickle.dumps({"a": [np.arange(3), np.float64(1)]}, 2), lambda: read_plain_pickle("file")),
}
ENCODINGS = {
    "a byte order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "Windows": lambda text: text.replace("\n", "\r\n").encode("cp1252"),
    "old Mac": lambda text: text.replace("\n", "\r").encode(),
}
SPREADSHEETS = {
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "typographic minus signs": lambda text: text.replace("-", "\N{MINUS SIGN}"),
    "tabs": lambda text: text.replace(",", "\t"),
    "capitals": lambda text: text.partition("\n")[0].upper() + "\n" + text.partition("\n")[2],
    "a title and empty rows": lambda text: "Survey, spring\n\n" + text.replace("\n", "\n,,\n"),
    "padding and an empty column": lambda text: text.replace(",", " , ").replace("\n", ",\n"),
    "quotes": lambda text: "\n".join('"' + line.replace(",", '","') + '"' for line in text.splitlines()),
}


def parsed(name, content):
    Path("file").unlink(missing_ok=True)
    Path("file").write_bytes(content.encode() if isinstance(content, str) else content)
    return (PARSERS | BINARY)[name][1]()


@pytest.mark.parametrize("saved", ENCODINGS)
@pytest.mark.parametrize("name", PARSERS)
def test_encodings(name, saved):
    assert parsed(name, ENCODINGS[saved](PARSERS[name][0])) == parsed(name, PARSERS[name][0])


@pytest.mark.parametrize("saved", SPREADSHEETS)
@pytest.mark.parametrize("name", ["samples", "devices", "availability"])
def test_spreadsheets(name, saved):
    assert parsed(name, SPREADSHEETS[saved](PARSERS[name][0])) == parsed(name, PARSERS[name][0])


@pytest.mark.parametrize(
    ("name", "text", "reason"),
    [
        ("samples", "a;label;client\n1,500;x;1\n2;y;1\n", "line 2: '1,500' may be a decimal or thousands"),
        ("samples", "a;label;client\n1,5;x;1\n2.5;y;1\n", "has a comma, but"),
        ("samples", SAMPLES + "1,2,Dog,Zoë\n", "the label 'dog' looks like 'Dog'"),
        ("experiment", " ", "is empty"),
        ("samples", SAMPLES + "1,2,cat\n", "line 5: 3 values stand under a header of 4"),
        ("samples", SAMPLES + "1,NaN,cat,Zoë\n", "line 5: weight is 'NaN'"),
        ("samples", SAMPLES.replace("label", "class"), "line 1: no column is named label"),
        ("devices", "step_seconds,uplink\n1,2\n", "Did you mean uplink_mbps"),
        ("devices", "client,step_seconds\n1,2\n2,2\n", "line 2: client is 1, where 0 comes next"),
        ("devices", "client,step_seconds\nnorth,2\n", "line 2: client is 'north'.*Number the rows' clients from 0"),
        ("samples", "a,site,label,client\n1,north,x,1\n", "site is 'north'.*data.client or data.split"),
        ("leaf", LEAF.replace("2.5", "2.5, 7"), "user a, sample 1: the rows differ in length"),
        ("leaf", "[" * 100_000, "nests deeper"),
        ("experiment", "a = " + "[" * 100_000, "nests? more than"),
        ("experiment", "rounds = 5\n[local]\nlr = 0,1\n", "line 3.*decimals take a point"),
        (
            "sweep",
            "[sweep]\n" + "".join(f"{key} = {list(range(1, 100))}\n" for key in ("seed", "rounds", "local.lr")),
            "the limit is 10,000",
        ),
    ],
    ids=lambda value: value[:20],
)
def test_what_is_doubtful_is_refused_with_its_cause(name, text, reason):
    with pytest.raises(BadInput, match=reason):
        parsed(name, text)


SCRAPS = st.binary(max_size=3) | st.sampled_from(
    [b'"', b"\n", b",", b"[", b"]", b"{}", b"-", b"9" * 30, b"1e999", b"null", b"nan", b"true", b"."]
)


@pytest.mark.parametrize("name", PARSERS | BINARY)
@settings(max_examples=200)
@given(st.lists(st.tuples(st.integers(0, 999), st.integers(0, 6), SCRAPS), min_size=1, max_size=3))
def test_damage_gives_only_clear_errors(name, edits):
    content = (PARSERS | BINARY)[name][0]
    content = bytearray(content.encode() if isinstance(content, str) else content)
    for place, length, scrap in edits:
        content[place % (len(content) + 1) : place % (len(content) + 1) + length] = scrap
    with contextlib.suppress(BadInput):
        assert parsed(name, bytes(content)) is not None


def test_walltime_formats():
    times = {"5": 300, "5:07": 307, "1:02:03": 3723, "2-3": 183600, "2-3:04": 183840, "2-3:04:05": 183845}
    assert {text: parse_walltime(text) for text in times} == times
    for text in ("", "0", "1h", "1:2:3:4", "-5"):
        with pytest.raises(BadInput, match="as SLURM does"):
            parse_walltime(text)


def test_a_damaged_pickle_asks_for_no_more_memory_than_it_holds():
    """It stores an empty dict under the number 2^24."""
    tracemalloc.start()
    try:
        assert parsed("pickle", b"\x80\x02}r\x00\x00\x00\x01.") == {}
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()
