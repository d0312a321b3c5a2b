"""A run whose referenced files are edited between its launches."""

import json
from pathlib import Path

import h5py
import pytest
from cases import BLOBS
from helpers import SMALL, assert_same_bits, contents, words
from plugin_files import OWN, USES, edit, write_plugins

import mpifed
from mpifed import BadInput
from mpifed.cli.main import main
from mpifed.experiment.keys import _REFERENCE_KEYS
from mpifed.reporting.series import load_series


@pytest.fixture(autouse=True)
def plugins(in_scratch_folder):
    write_plugins()


@pytest.mark.parametrize("key", sorted({*_REFERENCE_KEYS, "model.metrics"} - {"data.factory"}))
def test_edited_code_neither_resumes_nor_gives_the_old_result(run, key):
    """A factory of data is judged by the data that it gives."""
    run(SMALL, USES[key], {"rounds": 1}, out="out")
    before = contents("out")
    edit("mine.py", "return 1", "return 2")
    for rounds in (1, 2):
        with pytest.raises(BadInput, match=r"code has changed.*mine\.py.*accept_changes=True"):
            run(SMALL, USES[key], {"rounds": rounds}, out="out")
    assert contents("out") == before


@pytest.mark.parametrize(("file", "old", "new"), [("gains.py", "1", "2"), ("lately.py", "2", "3")])
def test_an_imported_file_counts_even_before_it_is_imported(run, file, old, new):
    run(SMALL, OWN, {"rounds": 1}, out="out")
    edit(file, old, new)
    with pytest.raises(BadInput, match=f"code has changed.*in {file}"):
        run(SMALL, OWN, out="out")


def test_comments_layout_and_a_move_are_no_change(run):
    run(SMALL, OWN, {"rounds": 1}, out="out")
    write_plugins(Path("moved"))
    edit(
        "moved/mine.py", "class Part(mpifed.Algorithm):", '# Mine.\n\nclass Part(\n mpifed.Algorithm,\n):\n    "Docs."'
    )
    edit("moved/gains.py", "GAIN = 1", "GAIN=(1)  # for now\nif __name__ == '__main__': print(GAIN)")
    resumed = run(SMALL, OWN, {"algorithm": {"factory": "moved/mine.py:Part"}}, out="out")
    assert_same_bits(resumed.folder, run(SMALL, OWN).folder)


def test_an_accepted_change_takes_effect_and_is_recorded():
    command = ["run", *words(SMALL, OWN), "--out", "out"]
    assert main([*command, "--stop-after", "1"]) == 75
    edit("gains.py", "1", "0")
    assert main(command) == 2
    assert main([*command, "--accept-changes", "--stop-after", "1"]) == 75
    assert main(command) == 0
    trace = mpifed.read_trace("out")
    assert [launch["accepted_changes"] for launch in trace.launches] == [[], ["gains.py"], []]
    assert trace.rounds.test_loss[0] != trace.rounds.test_loss[1] == trace.rounds.test_loss[3]
    assert main([*command[:-1], "again", "seed=1"]) == 0
    mixed, pure = (one.name for one in load_series([Path("out"), Path("again")])[0])
    assert "to round 1 then" in mixed and "then" not in pure


def test_a_fix_needs_no_flag_before_the_first_round(run):
    edit("gains.py", "1", "float('nan')")
    run(SMALL, OWN, out="out", status="diverged")
    edit("gains.py", "float('nan')", "1")
    assert_same_bits(run(SMALL, OWN, out="out").folder, run(SMALL, OWN).folder)


def test_an_accepted_fix_revives_a_diverged_run(run):
    slip = "(gains.GAIN if block.round < 2 else float('nan')) * (block"
    edit("mine.py", "gains.GAIN * (block", slip)
    run(SMALL, OWN, out="out", status="diverged")
    edit("mine.py", slip, "gains.GAIN * (block")
    assert_same_bits(run(SMALL, OWN, out="out", accept_changes=True).folder, run(SMALL, OWN).folder)


def test_a_sweep_is_refused_before_it_trains_and_only_for_code_that_it_uses():
    settings = SMALL | {"rounds": 1, "cases": {"plain": {}, "own": OWN}}
    mpifed.sweep(settings, out="out")
    edit("gains.py", "1", "2")
    with pytest.raises(BadInput, match=r"Run own: Your code has changed"):
        mpifed.sweep(settings | {"rounds": 2}, out="out")
    assert len(mpifed.read_trace("out/plain").rounds) == 2
    mpifed.sweep(settings | {"rounds": 2}, out="out", accept_changes=True)
    assert mpifed.read_trace("out/plain").launches[-1]["accepted_changes"] == []


def test_two_plugins_each_import_their_own_neighbour():
    write_plugins(Path("still"), gain=0)
    cases = {"moving": OWN, "still": {"algorithm": {"kind": "python", "factory": "still/mine.py:Part"}}}
    losses = mpifed.sweep(SMALL | {"cases": cases}, out="out").groupby("case").test_loss.nunique()
    assert losses.to_dict() == {"moving": 4, "still": 1}


def test_a_trace_that_records_no_code_is_compared_byte_for_byte(run):
    run(SMALL, OWN, {"rounds": 1}, out="out")
    with h5py.File("out/trace.h5", "r+") as file:
        launch = json.loads(file.attrs["launches"])[0]
        file.attrs["launches"] = json.dumps(
            [{key: launch[key] for key in launch.keys() - {"code", "accepted_changes"}}]
        )
    for name, old, new in (("gains.py", "1", "2"), ("mine.py", "return 1", "return 2")):
        edit(name, old, new)
        with pytest.raises(BadInput, match="code has changed"):
            run(SMALL, OWN, out="out")
        edit(name, new, old)
    run(SMALL, OWN, out="out")


def test_state_on_a_users_part_is_refused_and_a_cache_is_not(run):
    settings = {"cohort": {"kind": "python", "factory": "part.py:Part"}}
    Path("part.py").write_text("class Part:\n def select(self, choice): self.last = 0; return [self.last]")
    run(BLOBS, settings)
    edit("part.py", "= 0", "= choice.round")
    with pytest.raises(BadInput, match=r"Part\.select changes self\.last"):
        run(BLOBS, settings)
