"""Dealing by a column or by quantiles."""

import numpy as np
import pandas as pd
import pytest
from data_files import cache_entry
from helpers import layered
from table_files import save

from mpifed import BadInput
from mpifed.cli.main import main
from mpifed.data.corpus import open_corpus
from mpifed.data.federation import federate

RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "size": RANDOM.normal(size=120),
        "year": RANDOM.integers(10**6, size=120),
        "region": RANDOM.choice(["east", "north", "west"], 120),
        "price": RANDOM.lognormal(size=120),
    }
)
DATA = {"label": "price", "exclude": ["region"]}
ONE_EACH = {"kind": "labels", "per_client": 1}


def owners(partition, table=TABLE, suffix="csv", data=DATA, model=None):
    model = model or {"task": "regression" if data["label"] == "price" else "classification"}
    settings = {"data": {"path": save(table, f"t.{suffix}"), **data}, "partition": partition, "model": model}
    train = federate(layered(settings), open_corpus(cache_entry(settings))).train
    return np.repeat(np.arange(len(train.sizes)), train.sizes)[np.argsort(train.rows)].tolist()


@pytest.mark.parametrize("suffix", ["csv", "json", "parquet"])
def test_a_column_is_dealt_as_that_label_would_be(suffix):
    dirichlet = {"kind": "dirichlet", "clients": 5, "alpha": 0.3}
    expected = owners(dirichlet, data={"label": "region"})
    respelled = TABLE.assign(region=[*TABLE.region[:60], *TABLE.region[60:].str.upper()])
    assert owners(dirichlet | {"by": "Region"}, respelled, suffix) == expected


@pytest.mark.parametrize(
    ("by", "column", "bins"), [("quantiles", "price", None), ("size", "size", None), ("year", "year", 4)]
)
def test_quantiles(by, column, bins):
    found = owners(ONE_EACH | {"by": by, "bins": bins, "clients": bins or 10})
    assert found == pd.qcut(TABLE[column], bins or 10, labels=False).tolist()


def test_texts_keep_their_group_when_some_are_left_out():
    table = TABLE.assign(text=["short"] * 20 + ["two words"] * 100)
    model = {"kind": "lstm", "task": "tokens"}
    found = owners(ONE_EACH | {"by": "region", "clients": 3}, table, data={"text": "text"}, model=model)
    assert found == pd.Categorical(TABLE.region[20:]).codes.tolist()


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "json", "arrow"])
def test_instructions_are_dealt_by_their_category(suffix):
    table = TABLE.assign(task="say\nit", context=["", "twice"] * 60, reply="it")
    data = {"prompt": "{task} {context}", "answer": "reply"}
    found = owners(ONE_EACH | {"by": "region", "clients": 3}, table, suffix, data, {"kind": "lstm"})
    assert found == pd.Categorical(TABLE.region).codes.tolist()


@pytest.mark.parametrize(
    ("partition", "data", "reason"),
    [
        ({}, DATA, 'Set partition.by .* "quantiles"'),
        ({"by": "year"}, DATA, "skew nothing. Set partition.bins"),
        ({"by": "town"}, DATA, "no column is named town"),
        ({"by": "region", "bins": 2}, DATA, "holds words"),
        ({"by": "quantiles"}, {"label": "region"}, "the task is classification"),
    ],
)
def test_refusals(partition, data, reason):
    with pytest.raises(BadInput, match=reason):
        owners(ONE_EACH | partition, data=data)


def test_other_data_is_scored_without_the_column(run):
    data = {"path": save(TABLE[:90], "t.csv"), "label": "price", "features": ["size"]}
    partition = ONE_EACH | {"by": "region", "clients": 3}
    run({"rounds": 1, "data": data, "partition": partition, "model": {"task": "regression"}}, out="trained")
    save(TABLE[90:].drop(columns="region"), "other.csv")
    assert main(["evaluate", "trained", "data.path=other.csv"]) == 0
