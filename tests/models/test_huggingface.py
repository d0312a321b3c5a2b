"""Pretrained models with LoRA, against a loop written with peft. They are downloaded once."""

import gc
import itertools
import json
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import ROOT, assert_close, assert_same_bits, call, cli, datasets, layered, require, words

import mpifed
from mpifed import BadInput
from mpifed.cli.main import main
from mpifed.experiment.loading import read_toml
from mpifed.parallel.world import World
from mpifed.randomness import Purpose, derive, shuffles
from mpifed.rounds.assembly import set_up

SHORT = {"rounds": 2, "cohort": {"size": 2}, "work": {"steps": 3}, "run": {"device": "cpu"}}


def test_a_missing_extra_is_named(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(BadInput, match=r'needs transformers. Install it with `pip install "mpifed\[huggingface\]"`'):
        run({"model": {"kind": "huggingface", "name": "any"}})


@pytest.fixture
def libraries():
    require(find_spec("peft"), "needs the huggingface extra")
    import peft
    import transformers

    return transformers, peft


def live_bytes():
    gc.collect()
    storages = [it.untyped_storage() for it in gc.get_objects() if type(it) in (torch.Tensor, torch.nn.Parameter)]
    return sum({it.data_ptr(): it.nbytes() for it in storages}.values())


def shakespeare(real_data):
    call([sys.executable, ROOT / "jobs/shakespeare_to_jsonl.py", real_data / "shakespeare/plays.txt", "all.jsonl"])
    frame = pd.read_json("all.jsonl", lines=True).groupby("speaker").head(12).head(72)
    frame.to_json("plays.jsonl", orient="records", lines=True)
    job = read_toml(ROOT / "jobs/shakespeare_lora.toml")
    return frame.text, (job, SHORT, {"data": {"path": "plays.jsonl"}, "partition": {"test_fraction": 0.2}})


def sst2(real_data):
    frame = pd.read_parquet(real_data / "sst2/train-00000-of-00001.parquet").head(120)
    frame.to_parquet("reviews.parquet")
    job = read_toml(ROOT / "jobs/sst2_lora.toml")
    return frame.sentence, (
        job,
        SHORT,
        {"data": {"path": "reviews.parquet"}, "partition": {"clients": 3, "test_fraction": 0.2}},
    )


@pytest.mark.slow
@pytest.mark.parametrize("job", [shakespeare, sst2])
def test_the_jobs_match_a_loop_with_peft(libraries, real_data, job):
    transformers, peft = libraries
    texts, layers = job(real_data)
    layers = (*layers, {"local": {"kind": "sgd", "lr": 0.05}})
    cli("prepare", *words(*layers))
    cli("run", *words(*layers, {"rounds": 1}), "--out", "out", ranks=2, HF_HUB_OFFLINE="1")
    assert main(["export", "out", "--adapter", "first"]) == 0
    held = [live_bytes()]
    experiment = layered(*layers)
    trace = mpifed.run(experiment, out="out", on_round=lambda row: held.append(live_bytes()))
    assert main(["export", "out", "--adapter", "second"]) == 0

    setup = set_up(experiment, World())
    is_causal = job is shakespeare
    federation = setup.federation
    tokenizer = transformers.AutoTokenizer.from_pretrained(experiment.model.name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    kind = transformers.AutoModelForCausalLM if is_causal else transformers.AutoModelForSequenceClassification

    def loaded(folder):
        return peft.PeftModel.from_pretrained(kind.from_pretrained(experiment.model.name), folder, is_trainable=True)

    def loss(model, rows):
        given = tokenizer(
            [text + tokenizer.eos_token if is_causal else text for text in texts.iloc[rows]],
            padding=True,
            truncation=True,
            max_length=experiment.data.max_length,
            return_tensors="pt",
        )
        ids = given["input_ids"]
        mask = given["attention_mask"]
        if not is_causal:
            return model(input_ids=ids, attention_mask=mask, labels=torch.tensor(federation.corpus.y[rows])).loss
        logits = model(input_ids=ids[:, :-1], attention_mask=mask[:, 1:]).logits
        return torch.nn.functional.cross_entropy(
            logits.flatten(0, 1), ids.masked_fill(mask == 0, -100)[:, 1:].flatten()
        )

    model = loaded("first").train()
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    start = torch.nn.utils.parameters_to_vector(trained).detach()
    total = 0
    for update in trace.updates.query("round == 2").itertuples():
        torch.nn.utils.vector_to_parameters(start.clone(), trained)
        key = derive(0, Purpose.JOB, 2, 0, update.client)
        rows = federation.train.rows_of(np.array([update.client]))
        orders = (
            shuffles(np.array([derive(key, Purpose.SHUFFLE, n)], np.uint64), np.array([len(rows)])) for n in range(3)
        )
        size = experiment.local.batch_size
        optimizer = torch.optim.SGD(trained, 0.05)
        batches = (rows[order[first:][:size]] for order in orders for first in range(0, len(rows), size))
        for number, batch in enumerate(itertools.islice(batches, 3)):
            torch.manual_seed(derive(key, Purpose.BATCH, number))
            optimizer.zero_grad()
            loss(model, batch).backward()
            optimizer.step()
        total += update.weight * torch.nn.utils.parameters_to_vector(trained).detach()

    model = loaded("second").eval()
    found = torch.cat([parameter.detach().flatten() for parameter in model.parameters() if parameter.requires_grad])
    assert (found - total).norm() < 1e-4 * (start - total).norm()
    with torch.no_grad():
        assert loss(model, federation.test.rows).item() == pytest.approx(trace.rounds.test_loss.iloc[-1], abs=1e-4)

    assert set(trace.updates.bytes_up) == {found.nbytes} and Path("out/checkpoint.h5").stat().st_size < 10e6
    base = sum(parameter.nbytes for parameter in model.parameters())
    assert base < held[1] - held[0] < 1.3 * base


@pytest.fixture
def tiny(libraries):
    """A GPT-2 of the smallest kind, in a folder."""
    transformers, _ = libraries
    config = transformers.GPT2Config(
        vocab_size=20, n_positions=16, n_embd=8, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0
    )
    transformers.GPT2LMHeadModel(config).save_pretrained("base")
    texts = ["abc abd", "bad cab dab", "a cad", "dab dab", "cab", "add a dab"]
    Path("text.jsonl").write_text("\n".join(json.dumps({"text": text}) for text in texts))
    return {
        "rounds": 3,
        "data": {"kind": "jsonl", "path": "text.jsonl", "text": "text", "tokenizer": "characters"},
        "partition": {"clients": 2, "test_fraction": 0.3},
        "model": {"kind": "huggingface", "name": "base", "task": "tokens", "lora": {"rank": 2, "freeze_a": True}},
        "algorithm": {"kind": "fedavg"},
        "local": {"lr": 0.5},
    }


@pytest.mark.slow
def test_private_lora_with_a_frozen_a(run, tiny, libraries):
    private = {"privacy": {"clip_norm": 0.01, "noise_multiplier": 1.0}}
    cli("run", *words(tiny, private, {"rounds": 1}), "--out", "out", ranks=2)
    result = run(tiny, private, out="out")
    assert_same_bits("out", run(tiny, private).folder)
    assert len(result.model) == 1 and set(result.updates.bytes_up) == {4 * 2 * 24} and result.rounds.epsilon[3] > 0

    assert main(["export", "out", "--adapter", "adapter"]) == 0
    transformers, peft = libraries
    model = peft.PeftModel.from_pretrained(transformers.AutoModelForCausalLM.from_pretrained("base"), "adapter")
    rebuilt = set_up(layered(tiny), World()).model.module.state_dict()
    expected = {key: value.numpy() for key, value in rebuilt.items()} | datasets("out/checkpoint.h5", "model")
    assert_close({key: value.numpy() for key, value in model.state_dict().items()}, expected, 0)


@pytest.mark.slow
def test_what_does_not_suit_the_base_is_refused(run, tiny, libraries):
    Path("wide.jsonl").write_text(
        "\n".join(json.dumps({"text": text}) for text in ["abcdefghijklm", "nopqrstuvwxyz"] * 9)
    )
    Path("long.jsonl").write_text("\n".join([json.dumps({"text": "ab" * 20})] * 6))
    for settings, reason in (
        ({"data": {"path": "wide.jsonl"}}, "the token 26, and the vocabulary of .* ends at 19"),
        ({"data": {"path": "long.jsonl"}}, r"39 tokens, and .* takes 16\. Lower data\.max_length"),
        ({"model": {"lora": {"targets": ["c_attn", "query"]}}}, "'query', which matches no layer.* c_attn"),
        ({"model": {"lora": {"rnak": 2}}}, r"Did you mean model\.lora\.rank"),
    ):
        with pytest.raises(BadInput, match=reason):
            run(tiny, settings)

    run(tiny, {"rounds": 1}, out="out")
    transformers, _ = libraries
    changed = transformers.GPT2LMHeadModel(transformers.AutoConfig.from_pretrained("base"))
    shutil.rmtree("base")
    changed.save_pretrained("base")
    with pytest.raises(BadInput, match="the model's frozen part has changed"):
        run(tiny, out="out")
