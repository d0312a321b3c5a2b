"""A job that outlasts its round keeps what it downloaded and what it was charged, also in a checkpoint."""

from pathlib import Path

from clocks import clients_at
from helpers import assert_same_bits
from numpy.lib.recfunctions import drop_fields

from mpifed import Algorithm, Update
from mpifed.storage.checkpoint import read_checkpoint, write_checkpoint


class Dating(Algorithm):
    """The server's vector counts the rounds, and each client reports how far that is from the round of its download."""

    asynchronous = True
    server_state = ("rounds",)
    records = ("gap",)

    def train(self, block):
        gap = block.server["rounds"][0] - (block.round - 1)
        return Update(block.descend() - block.start, records={"gap": gap.expand(len(block.start))})

    def finish(self, update, server):
        server["rounds"] += 1
        return update


BUFFERED = (clients_at(1, 2.3, 5.1), {"rounds": 9, "cohort": {"kind": "buffered", "concurrency": 3, "buffer": 1}})


def test_a_stale_client_has_the_servers_vectors_of_its_download(run):
    whole = run(*BUFFERED, algorithm=Dating())
    assert whole.updates.staleness.max() > 3 and set(whole.rounds.algorithm_gap[1:]) == {0}
    run(*BUFFERED, {"rounds": 4}, algorithm=Dating(), out="out")
    assert_same_bits(run(*BUFFERED, algorithm=Dating(), out="out").folder, whole.folder)


def test_a_checkpoint_without_the_downloaded_vectors_resumes(run):
    run(*BUFFERED, {"rounds": 4}, algorithm=Dating(), out="out")
    checkpoint = read_checkpoint(Path("out/checkpoint.h5").rename("whole.h5"))
    arrays = {path: values for path, values in checkpoint.arrays.items() if not path.startswith("older_server/")}
    assert len(arrays) < len(checkpoint.arrays)
    attributes = {name: value for name, value in checkpoint.attributes.items() if name != "format_version"}
    write_checkpoint(Path("out/checkpoint.h5"), attributes, arrays, ())
    assert run(*BUFFERED, algorithm=Dating(), out="out").rounds.algorithm_gap.iloc[-1] == 0


def test_jobs_that_were_stored_without_their_costs_are_charged_anew(run):
    whole = run(*BUFFERED, algorithm=Dating())
    run(*BUFFERED, {"rounds": 4}, algorithm=Dating(), out="out")
    checkpoint = read_checkpoint(Path("out/checkpoint.h5").rename("whole.h5"))
    jobs = drop_fields(checkpoint.arrays["in_flight"], ["gradients", "bytes_down", "bytes_up"], usemask=False)
    assert len(jobs) == 2
    attributes = {name: value for name, value in checkpoint.attributes.items() if name != "format_version"}
    write_checkpoint(Path("out/checkpoint.h5"), attributes, {**checkpoint.arrays, "in_flight": jobs}, ())
    assert_same_bits(run(*BUFFERED, algorithm=Dating(), out="out").folder, whole.folder)
