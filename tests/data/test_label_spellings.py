"""Labels and client ids as people write them: each is read as it was meant, or refused."""

import numpy as np
import pandas as pd
import pytest
from table_files import read, said, save

from mpifed import BadInput
from mpifed.data.splits import LEFT_OUT, TRAIN


def labelled(labels):
    return save(pd.DataFrame({"a": 0.5, "label": labels}), "table.csv")


@pytest.mark.parametrize("classes", [["cat", "dog"], [0, 1]])
def test_a_gap_is_no_class(classes):
    corpus = read(labelled([*classes, "NA", *classes, "?"]))
    assert corpus.classes == classes
    assert (corpus.split == TRAIN).sum() == 4
    assert "line 4" in said(corpus)


def test_words_for_gaps_that_are_meant_as_classes():
    assert read(labelled(["none", "mild", "+", "-"])).classes == ["+", "-", "mild", "none"]
    corpus = read(labelled(["?", "NA", "EU"]), classes=["EU", "NA"])
    assert corpus.split.tolist() == [LEFT_OUT, TRAIN, TRAIN]


def test_two_spellings_are_one_class_and_one_client():
    frame = pd.DataFrame({"a": 0.5, "label": ["very good", "very_good", "bad", "bad"]})
    corpus = read(save(frame.assign(site=["Clinic A", "clinic a", "7", "7.0"]), "table.csv"), client="site")
    assert corpus.y.tolist() == [1, 1, 0, 0]
    assert corpus.owner.tolist() == [1, 1, 0, 0]
    assert len(read(save(frame.assign(site=["1.1", "1.10", "007", "7"]), "table.csv"), client="site").names) == 4
    with pytest.raises(BadInput, match="line 4: the client is 'NA'"):
        read(save(frame.assign(site=["a", "b", "NA", "a"]), "table.csv"), client="site")


@pytest.mark.parametrize(
    ("labels", "reason"),
    [
        (1000 + 37 * np.arange(400), r"400 classes.*model\.task"),
        ([f"${price}" for price in range(400)], r"400 classes.*model\.task"),
        ([-1, 0, 1, 2], r"-1 may be a class.*data\.classes"),
        ([0, 1, 2, "unknown", "unknown"], r"'unknown' is no number.*data\.classes"),
        (["Y", "y", "N"], "'y' looks like 'Y'"),
    ],
)
def test_labels_with_two_readings_are_refused(labels, reason):
    with pytest.raises(BadInput, match=reason):
        read(labelled(labels))


def test_the_task_settles_whether_many_labels_are_classes():
    assert read(labelled(37 * np.arange(400)), model={"task": "classification"}).outputs == 400
