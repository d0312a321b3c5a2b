"""Checking that a launch is refused, and that it leaves the folder as it was."""

import pytest
from helpers import contents

from mpifed import BadInput


def assert_refused(run, reason, *layers):
    before = contents("out")
    with pytest.raises(BadInput, match=reason):
        run(*layers, out="out")
    assert contents("out") == before
