"""Finding out whether a module takes its samples as floats or as tokens."""

import numpy as np
import torch
from torch import nn

from mpifed.data.federation import Federation
from mpifed.errors import blamed_on
from mpifed.models.caller import Caller
from mpifed.models.trials.passes import as_inputs, first_rows
from mpifed.ragged import Array


@torch.no_grad()
def find_input_dtype(module: nn.Module, caller: Caller, federation: Federation, device: torch.device) -> torch.dtype:
    """Return the run's float type, or int64 for whole numbers that the module cannot take as floats.

    This is the module's first forward pass, so it also gives lazy layers their shapes.
    """
    corpus = federation.corpus
    rows = first_rows(federation)
    may_be_tokens = corpus.all_integers and corpus.scale == 1 and federation.normalize == "none"

    def call(rows: Array, dtype: torch.dtype) -> None:
        caller(module, as_inputs(federation, corpus.x[rows], dtype, device))

    module.eval()
    shape = caller.input_shape(federation.input_shape)
    with blamed_on(f"The model fails on samples of shape {shape}", "Make the two fit."):
        if not caller.fields:  # fields have types of their own, so there is nothing to try
            try:
                call(rows, caller.dtype)
                return caller.dtype
            except Exception:
                if not may_be_tokens:
                    raise

        dtype = torch.int64 if may_be_tokens else caller.dtype
        try:
            # The extreme rows show now, and not in some late round, that an embedding is too small.
            call(np.r_[rows, corpus.extreme_rows], dtype)
        except IndexError as error:
            least, greatest = corpus.span
            span = f"whole numbers from {least:g} to {greatest:g}"
            raise IndexError(f"{error}; the inputs hold {span}, and one may be beyond its vocabulary") from error
    return dtype
