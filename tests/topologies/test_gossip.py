"""Gossip gives the numbers of its definition, charges each link, and keeps to its own share of the models."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch
from cases import BLOBS, FLOAT64, NINE
from clocks import clients_at, leaving_at
from gossip_cases import EVERYONE, FEDAVG, GOSSIP, KEPT_SOLVER, LINKS, WITH_PLAIN_FORM, gossip
from helpers import assert_close, assert_same_bits, checkpointed, layered
from plain_gossip import PlainGossip, mixing_matrix, sends_to
from quadratic_clients import LR, OPTIMA, QUADRATICS, many_clients
from refusals import assert_refused
from torch import nn
from users_code import batch_norm, blobs

import mpifed
from mpifed import BadInput
from mpifed.models.model import Buffers, Weights
from mpifed.parallel.stand_in import StandInWorld
from mpifed.parallel.world import World
from mpifed.reporting.figures.curves import curve_exhibits
from mpifed.reporting.report import ReportRequest, compare_runs
from mpifed.rounds.assembly import set_up
from mpifed.rounds.worker import Worker
from mpifed.saved_models.scoring import score_saved_model
from mpifed.simulation import Simulation
from mpifed.topologies.gossip.graph_file import read_graph
from mpifed.topologies.gossip.graphs import BUILT_IN
from mpifed.topologies.gossip.own_models import own_models as models_in


def own_models(result):
    saved = checkpointed(result.folder)
    return [saved[f"client_state/personal/client {client}"] for client in range(len(result.clients))]


@pytest.mark.parametrize("name", WITH_PLAIN_FORM)
def test_matches_a_plain_loop(run, name):
    case = WITH_PLAIN_FORM[name]
    torch.manual_seed(1)
    module = batch_norm((5,), 3) if "model" in case else nn.Sequential(nn.Linear(5, 7), nn.ReLU(), nn.Linear(7, 3))
    torch.save(module.state_dict(), "start.pt")
    result = run(BLOBS, NINE, FLOAT64, case, {"model": {"init": "start.pt"}})
    plain = PlainGossip(result.config, blobs(**result.config["data"]["args"]), module).replay(result.updates)

    np.testing.assert_allclose(own_models(result), plain.models, rtol=0, atol=1e-8)
    assert_close(result.model, plain.mean_model())
    assert result.rounds.consensus_distance.iloc[-1] == pytest.approx(plain.consensus_distance(), rel=1e-8)
    np.testing.assert_allclose(result.clients.personal_loss, list(map(plain.own_test_loss, range(9))), atol=1e-8)


AS_THE_STAR = {
    "fedavg": FEDAVG,
    "fednova_by_samples": {"algorithm": {"weights": "samples"}, "local": {"momentum": 0.9}},
    "kept_adamw_batch_norm": KEPT_SOLVER | {"model": GOSSIP["gossip_complete"]["model"]},
}


@pytest.mark.parametrize("name", AS_THE_STAR)
def test_the_complete_graph_gives_the_stars_result(run, name):
    layers = (BLOBS, FLOAT64, EVERYONE, AS_THE_STAR[name])
    complete = run(*layers, gossip("complete"))
    star = run({"algorithm": {"weights": "uniform"}}, *layers)
    assert_close(complete.model, star.model)
    assert complete.rounds.consensus_distance.max() < 1e-24


def test_quadratics_reach_their_closed_form(run):
    result = run(QUADRATICS, gossip("ring"), {"rounds": 60, "work": {"steps": 5}, "run": {"eval_every": 0}})
    k = 1 - (1 - LR) ** 5
    w = mixing_matrix("ring", np.ones(4, bool))
    limit = k * np.linalg.solve(np.eye(4) - (1 - k) * w, w @ OPTIMA)
    np.testing.assert_allclose(own_models(result), limit, atol=1e-10)
    np.testing.assert_allclose(result.model["x"], OPTIMA.mean(0), atol=1e-10)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("size", [1.0, 1e4, 1e5, 1e9])
def test_the_mean_model_is_right_for_values_of_any_size(run, size, dtype):
    result = run(QUADRATICS, gossip("ring"), {"data": {"optima": (size * OPTIMA).tolist()}, "run": {"dtype": dtype}})
    np.testing.assert_allclose(result.model["x"], np.mean(own_models(result), axis=0, dtype=float), rtol=1e-6)


@pytest.mark.parametrize("order", [[1], [1, 2, 3], [0, 2], [2, 1], [0, 1, 3]])
def test_a_block_reads_neighbouring_models_where_they_lie(order):
    matrix = np.arange(12.0).reshape(4, 3)
    first = Weights(torch.zeros(3), Buffers(torch.zeros(0), torch.zeros(0)))
    stacked = models_in([{"personal": matrix[row]} for row in order], [first] * len(order)).parameters.numpy()
    np.testing.assert_array_equal(stacked, matrix[order])
    assert np.shares_memory(stacked, matrix) == (order in ([1], [1, 2, 3]))


def matrix_of(graph, number=1):
    size = len(graph.degrees)
    senders, receivers, weights = graph.links(number, np.arange(size))
    matrix = np.zeros((size, size))
    matrix[receivers, senders] = weights
    return matrix + np.diag(1 - matrix.sum(1))


def test_the_graphs_mix_as_fast_as_they_should():
    for name, norm in {"ring": 0.949253, "torus": 0.6, "exponential": 0.6}.items():
        assert np.linalg.norm(matrix_of(BUILT_IN[name](16)) - 1 / 16, 2) == pytest.approx(norm, abs=1e-6)
    four_rounds = [matrix_of(BUILT_IN["one_peer"](16), number) for number in range(3, 7)]
    assert (np.linalg.multi_dot(four_rounds) == 1 / 16).all()


@pytest.mark.parametrize("graph", ["ring", "one_peer", "complete"])
def test_a_client_alone_just_trains(run, graph):
    alone = (QUADRATICS, {"data": {"optima": [[1.0, 2.0]]}, "work": {"steps": 2}})
    assert_close(run(*alone, gossip(graph)).model, run(*alone).model)


def test_clients_without_samples_do_not_cut_the_ring(run):
    result = run(BLOBS, NINE, FLOAT64, GOSSIP["gossip_unseen"], {"clock": {"latency_seconds": 1.0}})
    assert 3 <= result.updates.client.nunique() < 9 and set(result.updates.link_seconds) == {2}


@pytest.mark.parametrize("graph", ["one_peer", "complete", str(LINKS)], ids=lambda graph: Path(graph).stem)
def test_the_clock_charges_each_link_and_the_plan_knows_it(run, graph):
    uplinks = np.arange(1, 10) / 100
    clock = {"uplink_mbps": uplinks.tolist(), "downlink_mbps": 1e-6, "latency_seconds": 0.1, "dropout": 0.2}
    layers = (BLOBS, NINE, FLOAT64, gossip(graph), {"clock": clock})
    result = run(*layers)
    model_bytes = sum(values.nbytes for values in result.model.values())

    for number, jobs in result.updates.groupby("round"):
        used = jobs[jobs.status == 0]
        uploads = sends_to(graph, 9, number)[jobs.client][:, used.client].sum(0)
        assert used.bytes_up.tolist() == (uploads * model_bytes).tolist()
        np.testing.assert_allclose(used.link_seconds, uploads * (0.1 + 8e-6 * model_bytes / uplinks[used.client]))
        last_transfer = (jobs.start_time + jobs.compute_seconds + jobs.link_seconds).max()
        assert result.rounds.sim_time[number] == pytest.approx(last_transfer)
    assert (result.updates.status == 2).any() and not result.updates.bytes_down.any()
    assert mpifed.plan(layered(*layers))["sim_time"] == result.rounds.sim_time.iloc[-1]


@pytest.mark.parametrize(
    ("graph", "work", "statuses"),
    [
        ("ring", {}, [2, 0, 2, 0]),
        ("one_peer", {}, [2, 0, 0, 0]),
        ("complete", {}, [2, 2, 2, 0]),
        ("ring", {"timeout": 20.0}, [0, 0, 0, 1]),
    ],
)
def test_a_client_that_has_gone_offline_receives_nothing(run, graph, work, statuses):
    """Three clients are done after 1 s and leave after 2 s. The model of the last is ready after 50 s."""
    result = run(clients_at(1, 1, 1, 50), gossip(graph), leaving_at(2, 2, 2, 99), {"work": work})
    assert result.updates.status.tolist() == statuses
    assert [model.any() for model in own_models(result)] == [status == 0 for status in statuses]
    assert result.updates.compute_seconds[:3].tolist() == [1, 1, 1]


def test_a_deadline_allows_for_the_links_and_for_no_download(run):
    layers = (QUADRATICS, {"clock": {"latency_seconds": 2.0}, "work": {"kind": "deadline", "seconds": 4.5}})
    assert set(run(*layers, gossip("one_peer")).updates.steps) == {2}
    assert_refused(run, "fastest needs 5 s", *layers, gossip("ring"))


def test_uploads_follow_a_trace_of_speeds(run):
    rows = "".join(f"{client},0,1,1\n{client},10,1,3\n" for client in range(4))
    Path("devices.csv").write_text(f"client,time,step_seconds,latency_seconds\n{rows}")
    updates = run(QUADRATICS, gossip("ring"), {"clock": {"devices": "devices.csv"}}).updates
    assert updates.link_seconds.tolist() == [2] * 8 + [6] * 8


def test_a_plan_counts_every_clients_model_and_times_a_rank(monkeypatch):
    monkeypatch.setattr("mpifed.planning.forecast.TRIAL_SECONDS", 0.1)
    one_trains = layered(many_clients(40), gossip("ring"), {"rounds": 1, "cohort": {"kind": "uniform", "size": 1}})
    assert mpifed.plan(one_trains)["memory"]["client_state_bytes"] > 40 * 50 * 4
    assert 0 < mpifed.plan(layered(QUADRATICS, gossip("ring")), ranks=2)["round"]["efficiency"] < 1


def rank_0_of(ranks, graph):
    """Return what rank 0 sends in a round, and its peak of memory, both in models."""
    dimension = 2**15
    experiment = layered(QUADRATICS, gossip(graph), {"work": {"steps": 1}})
    data = {"kind": "quadratic", "clients": 64, "dimension": dimension}
    setup = set_up(mpifed.Experiment(**dict(experiment) | {"data": data}), World())
    world = StandInWorld(size=ranks)
    simulation = Simulation(Worker(setup, world))
    tracemalloc.start()
    for _ in range(3):
        simulation.advance(evaluates=lambda _: False, votes=lambda: np.zeros(1, np.int64))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return world.traffic.bytes / 3 / (8 * dimension), peak / (8 * dimension)


def test_what_a_rank_sends_and_holds_does_not_grow_with_the_ranks(run):
    run(QUADRATICS, gossip("ring"))  # or compiling would count as memory
    for ranks in (4, 16, 64):
        sent, _ = rank_0_of(ranks, "ring")
        assert 2 < sent < 4.1, "a model to each side, and the Allreduce of the mean"
    sent_among_4, held = rank_0_of(4, "exponential")
    assert 2 * 16 < held < 3 * 16
    assert rank_0_of(16, "exponential")[0] < sent_among_4


def test_a_round_that_diverges_leaves_the_models_of_the_one_before(run):
    layers = (QUADRATICS, gossip("ring"), {"rounds": 40, "local": {"lr": 5.0}})
    diverged = run(*layers, status="diverged")
    last_round = int(diverged.rounds["round"].iloc[-1])
    np.testing.assert_array_equal(own_models(diverged), own_models(run(*layers, {"rounds": last_round})))


def test_a_saved_run_scores_as_it_did(run):
    validated = {"partition": {"validation_fraction": 0.2}}
    result = run(BLOBS, NINE, FLOAT64, GOSSIP["gossip_exponential"], validated)
    scores = score_saved_model(result.folder, [], best=False)
    for name in ("test_loss", "personal_loss", "personal_validation_loss", "consensus_distance"):
        assert scores[name] == result.rounds[name].iloc[-1]


def test_the_report_draws_the_consensus_distance(run):
    result = run(QUADRATICS, gossip("ring"))
    table, _ = compare_runs(ReportRequest([result.folder], None, None, None, None, False))
    (figure,) = (exhibit.figure for exhibit in curve_exhibits(table.comparison) if exhibit.name == "consensus")
    np.testing.assert_array_equal(figure.axes[0].lines[0].get_ydata(), result.rounds.consensus_distance)


def test_the_graphs_file_may_move_but_not_change(run):
    layers = (BLOBS, NINE, FLOAT64)
    Path("moved.csv").write_text(LINKS.read_text())
    run(*layers, gossip(LINKS), {"rounds": 2}, out="out")
    assert_same_bits(run(*layers, gossip("moved.csv"), out="out").folder, run(*layers, gossip(LINKS)).folder)

    assert_refused(run, "topology.graph is 'a file' there and 'ring' here", *layers, gossip("ring"))
    Path("moved.csv").write_text(LINKS.read_text() + "1,7\n")
    assert_refused(run, "topology.graph has changed", *layers, gossip("moved.csv"), {"rounds": 5})


def graph_from(text, names=("Oslo", "Lima", "Pune", "Kiel"), peers=(0, 1, 2, 3)):
    Path("links.csv").write_text(text)
    return read_graph("links.csv", names, np.array(peers))


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("source,target\n0,1\n1,2\n2,3\n3,0\n1,0\n2,2\n", "abcd"),
        ("Our sites\n\nTarget; Source ;km\nb;a;3,5\nb;c;1\nc;d;2\na;d;8\n", "abcd"),
        (",source,target\n0,1.0,2.0\n1,2.0,3.0\n2,3.0,4.0\n3,4.0,1.0\n", "1234"),
        ("source,target\n0,2\n2,1\n1,3\n3,0\n", "0213"),
    ],
    ids=["repeats and a loop", "a spreadsheet", "names from 1 through pandas", "names before numbers"],
)
def test_files_of_one_ring(text, names):
    assert (matrix_of(graph_from(text, list(names))) == matrix_of(BUILT_IN["ring"](4))).all()


@pytest.mark.parametrize(
    ("rows", "peers", "cause"),
    [
        ("0,1\n2,3", range(4), "not connected: no path leads from client Oslo to Pune, Kiel"),
        ("0,1\n1,2\n2,3", (0, 2, 3), "not connected without the links of Lima, which never train"),
        ("0,1\n1,2\n2,4", range(4), "line 4: target is '4', and there is no such client"),
        ("Oslo,Lima\nLima,Pnue\nPune,Kiel", range(4), "line 3: target is 'Pnue'"),
        ("Oslo,Lima\nLima,Pune\n2,Kiel", range(4), "line 4: source is '2'"),
    ],
)
def test_a_bad_graph_is_refused_with_the_cause(rows, peers, cause):
    with pytest.raises(BadInput, match=cause):
        graph_from(f"source,target\n{rows}\n", peers=peers)


class Halving(mpifed.Algorithm):
    def finish(self, update, server):
        return update / 2


REFUSED = {
    "fill none. Use a number such as 9": gossip("torus"),
    "should be ring, torus": gossip("rings"),
    "asynchronous": {"cohort": {"kind": "buffered", "concurrency": 2, "buffer": 2}},
    "Nobody holds the mean": {"cohort": {"kind": "power_of_choice", "size": 2, "candidates": 3}},
    "assumes one server": {"algorithm": {"tau_eff": "population"}},
    "turns privacy on": {"privacy": {"clip_norm": 1.0, "noise_multiplier": 1.0}} | FEDAVG,
    "a robust one": {"aggregator": {"kind": "median"}},
    "compression.kind = sign": {"compression": {"kind": "sign"}},
    "byzantine.kind = label_flip": {"byzantine": {"kind": "label_flip", "count": 1}},
    "alie .* Clients send whole models": {"byzantine": {"kind": "alie", "count": 1}},
    "keeps personal layers": {"model": {"personal": ["2.*"]}},
    "no server to take a step": {"server": {"momentum": 0.5}},
    "algorithm.finetune_steps gives each client": {"algorithm": {"finetune_steps": 1}},
    "sends a second vector": {"algorithm": {"variance_reduction": True}},
    "has one already": {"algorithm": {"kind": "perfedavg", "inner_lr": 0.1}},
    "Halving.finish": {"algorithm": {"kind": "python", "factory": f"{__file__}:Halving"}},
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_has_no_meaning_is_refused(run, cause):
    assert_refused(run, cause, BLOBS, gossip("ring"), REFUSED[cause])
