"""Rows of tokens as a model's inputs."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mpifed.data.arrays import as_fields, padded_rows
from mpifed.data.samples import Samples
from mpifed.data.text.tokenizer import MAX_TOKENS

TokenRows = Sequence[Sequence[int]]


def with_token_inputs(samples: Samples, rows: TokenRows, has_mask: bool, type_ids: TokenRows | None = None) -> Samples:
    """Return the samples with the rows as inputs, padded with 0. With a mask, they have transformers' names."""
    x = padded_rows(rows, 0).astype(np.int32)
    if has_mask:
        fields = {"input_ids": x, "attention_mask": padded_rows([[1] * len(row) for row in rows], 0)}
        if type_ids is not None:
            fields["token_type_ids"] = padded_rows(type_ids, 0)
        x = as_fields(fields)
    return replace(samples, x=x, may_pad=True, is_padded=True)


def refuse_long_rows(samples: Samples, rows: TokenRows, limit: int | None) -> None:
    lengths = np.array([len(row) for row in rows], np.int64)
    if lengths.max(initial=0) > (limit or MAX_TOKENS):
        raise samples.error(int(lengths.argmax()), f"the text has {lengths.max():,} tokens. Set data.max_length.")
