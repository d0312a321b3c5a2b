"""What the conversion makes of any reader's samples, and what it refuses."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from data_files import corpus
from helpers import layered

from mpifed import BadInput
from mpifed.data.cache import prepare
from mpifed.data.corpus import open_corpus
from mpifed.data.recipe import Learned, Recipe


def test_integer_ids_sort_as_numbers():
    Path("data.csv").write_text("a,label,who\n1,x,10\n2,y,9\n3,x,100\n")
    assert corpus(kind="csv", path="data.csv", client="who").owner.tolist() == [1, 0, 2]


@pytest.mark.parametrize(
    ("arrays", "reason"),
    [
        ({"x": [[1, 2], [3, np.nan]], "y": [0, 1]}, r"data.npz, x, sample 1: input \[1\] is nan"),
        ({"x": [1e300, 1], "y": [0, 1]}, "not a finite float32"),
        ({"x": [1, 2], "labels": [0, 1]}, "lacks y"),
        ({"x": [1, 2], "y": [0, 1, 1]}, "one label a sample"),
        ({"x": [1, 2], "y": [0, 0.5]}, "sample 1: the label 0.5 is no class"),
        ({"x": [1, 2, 3], "y": ["0", "NA", "1"]}, "sample 1: the label 'NA'"),
        ({"x": [1, 2], "y": [1, 1]}, "at least two classes"),
        ({"x": ["a", "b"], "y": [0, 1]}, "not all numbers"),
        ({"x": [1, 2], "y": [0, 1], "x_test": [[1, 2]], "y_test": [0]}, "x_test, sample 0: the inputs have shape"),
        ({"x": [1, 2], "y": [0, 1], "client": [0]}, "client ids of shape"),
        ({"x": [], "y": []}, "no training samples"),
    ],
)
def test_bad_samples_are_refused_by_place(arrays, reason):
    np.savez("data.npz", **arrays)
    with pytest.raises(BadInput, match=reason):
        corpus(kind="npz", path="data.npz")


def test_shards_are_split_by_any_word_of_their_name_and_joined_by_column_name():
    rows = pd.DataFrame({"a": [1.0, 2.0], "b": [3.0, 4.0], "label": [0, 1]})
    rows.to_parquet("Train_0.parquet")
    rows[["label", "b", "a"]].to_parquet("my_test.parquet")
    found = corpus(kind="parquet", path=".")
    assert found.x.tolist() == [[1, 3], [2, 4]] * 2 and found.split.tolist() == [0, 0, 2, 2]


def test_a_very_wide_csv():
    pd.DataFrame(np.full((2, 9000), 1 / 3)).assign(label=[0, 1]).to_csv("wide.csv", index=False)
    assert corpus(kind="csv", path="wide.csv").x.shape == (2, 9000)


def learned_from_cats_and_dogs(labels):
    np.savez("data.npz", x=np.arange(len(labels)), y=labels)
    experiment = layered({"data": {"kind": "npz", "path": "data.npz"}})
    return open_corpus(prepare(Recipe.of(experiment, Learned(["cat", "dog"], vocabulary=None))))


def test_a_label_that_a_run_lacks_is_not_blamed_on_the_settings():
    with pytest.raises(BadInput, match=r"sample 1: the label 'eel' is not among the run's classes\. Remove or fix"):
        learned_from_cats_and_dogs(["cat", "eel"])


def test_samples_without_a_label_are_named_when_a_run_scores_them():
    (warning,) = learned_from_cats_and_dogs(["cat", "NA", "dog"]).warnings
    assert warning.endswith("sample 1: NA means that there is no label, so this sample is left out, and 1 in all.")
