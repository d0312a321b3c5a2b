"""Instructions, chats, pairs and models from scratch, against transformers itself."""

import json
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import ROOT, layered, require
from language_cases import PROMPT, SOUNDS, TEMPLATES, WORDS, instructions, saved_llama, tokenizer, write_rows

from mpifed import BadInput
from mpifed.cli.main import main
from mpifed.data import cache
from mpifed.data.corpus import open_corpus
from mpifed.data.recipe import Recipe
from mpifed.experiment.loading import read_toml
from mpifed.experiment.scores import cross_entropy_column

pytestmark = pytest.mark.slow

TEST_ROWS = [row for row in instructions() if row["split"] == "test"]
ANSWERS = {"data": {"prompt": PROMPT, "answer": "sound"}}
CHATS = {"data": {"messages": "chat"}}
SCRATCH = {"name": "gpt2", "pretrained": False, "lora": None}
SMALL_GPT2 = {"n_layer": 1, "n_head": 2, "hidden_size": 8, "n_positions": 32}


@pytest.fixture
def transformers():
    require(find_spec("peft"), "needs the huggingface extra")
    import transformers

    return transformers


@pytest.fixture
def tuning(transformers):
    lora = {"rank": 8, "targets": ["q_proj", "k_proj", "v_proj", "up_proj", "lm_head"]}
    return {
        "rounds": 1,
        "data": write_rows("rows.jsonl", instructions()) | {"split": "split", "client": "site"},
        "model": {"kind": "huggingface", "name": saved_llama(Path("llama").absolute()), "lora": lora},
        "algorithm": {"kind": "fedavg"},
        "local": {"kind": "adamw", "lr": 0.01, "batch_size": 8},
        "run": {"device": "cpu", "eval_every": 0},
    }


def prompt_of(row):
    return tokenizer()(f"Q: {row['colour'] or ''} {row['animal']} A:").input_ids


def answered(row):
    answer = [*tokenizer()(row["sound"], add_special_tokens=False).input_ids, WORDS.index("</s>")]
    return prompt_of(row) + answer, [-100] * len(prompt_of(row)) + answer


def chatted(row):
    encoded = tokenizer().apply_chat_template(row["chat"], return_dict=True, return_assistant_tokens_mask=True)
    return encoded["input_ids"], np.where(encoded["assistant_masks"], encoded["input_ids"], -100).tolist()


def own_loss(network, samples):
    """Return transformers' loss on one padded batch of (ids, labels)."""

    def padded(rows, filler):
        return torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, rows)), True, filler)

    ids, labels = zip(*samples, strict=True)
    mask = padded([[1] * len(row) for row in ids], 0)
    return network.eval()(padded(ids, 0), attention_mask=mask, labels=padded(labels, -100)).loss.item()


def converted(*layers):
    return open_corpus(cache.prepare(Recipe.of(layered(*layers))))


@pytest.mark.parametrize(("data", "laid_out"), [(ANSWERS, answered), (CHATS, chatted)], ids=["answers", "chats"])
def test_the_loss_is_transformers_own_and_tuned_answers_end(run, transformers, tuning, data, laid_out):
    import peft

    result = run(tuning, data, {"rounds": 10, "work": {"epochs": 8}}, out="tuned")
    network = transformers.AutoModelForCausalLM.from_pretrained("llama")
    samples = list(map(laid_out, TEST_ROWS))
    assert result.rounds.test_loss[0] == pytest.approx(own_loss(network, samples), abs=1e-5)

    assert main(["export", "tuned", "--adapter", "adapter"]) == 0
    network = peft.PeftModel.from_pretrained(network, "adapter")
    assert result.rounds.test_loss.iloc[-1] == pytest.approx(own_loss(network, samples), abs=1e-5)
    for row, (ids, labels) in zip(TEST_ROWS[::5], samples[::5], strict=True):
        prompt = torch.tensor([ids[: np.argmax(np.array(labels) >= 0)]])
        generated = network.generate(prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=9)
        assert tokenizer().decode(generated[0, prompt.shape[1] :]) == f"{SOUNDS[row['animal']]} </s>"


@pytest.mark.parametrize("template", TEMPLATES)
def test_the_assistants_tokens_are_found_in_any_template(tuning, template):
    tokenizer(TEMPLATES[template]).save_pretrained("llama")
    for targets, row in zip(converted(tuning, CHATS).y.tolist(), instructions(), strict=True):
        _, labels = chatted(row)
        assert targets == labels[1:] + [-100] * (len(targets) + 1 - len(labels))


def test_a_role_may_be_spelled_otherwise(tuning):
    rows = instructions()
    rows[0]["chat"][-1]["role"] = " Assistant"
    rows[1]["chat"][-1]["role"] = "gpt"
    respelled = {"data": write_rows("respelled.jsonl", rows)}
    assert converted(tuning, CHATS, respelled).digest == converted(tuning, CHATS).digest


@pytest.mark.parametrize("template", ["markers", "the stop after the markers", "no markers"])
def test_an_answer_of_weight_zero_does_not_count(tuning, template):
    tokenizer(TEMPLATES[template]).save_pretrained("llama")
    rows = instructions()
    rows[0]["chat"][1]["weight"] = 0
    rows[0]["chat"][3]["weight"] = 1
    targets = converted(tuning, CHATS, {"data": write_rows("weighted.jsonl", rows)}).y[0]
    assert tokenizer().decode(targets[targets >= 0]) == "barks loudly </s>"


def test_a_template_that_ends_no_turn_gets_an_eos(tuning):
    tokenizer(TEMPLATES["no markers"].replace("</s>", "")).save_pretrained("llama")
    targets = converted(tuning, CHATS).y[0]
    assert tokenizer().decode(targets[targets >= 0]) == "purrs barks loudly </s>"


@pytest.mark.parametrize("data", [ANSWERS, CHATS], ids=["answers", "chats"])
def test_every_format_gives_the_same_samples(tuning, data):
    frame = pd.DataFrame(instructions())
    frame.to_parquet("rows.parquet")
    frame.assign(chat=frame.chat.map(json.dumps)).to_csv("rows.csv", index=False)
    formats = [
        {"data": tuning["data"] | {"kind": kind, "path": f"rows.{kind}"}} for kind in ("jsonl", "csv", "parquet")
    ]
    assert len({converted(tuning, table, data).digest for table in formats}) == 1


def test_a_pair_reaches_the_model_as_its_tokenizer_lays_it_out(run, transformers, tuning):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=len(WORDS), num_labels=2, initializer_range=0.5, **sizes)
    network = transformers.BertForSequenceClassification(config).eval()
    network.save_pretrained("bert")
    with_types = tokenizer()
    with_types.save_pretrained("bert")
    saved = Path("bert/tokenizer_config.json")
    names = {"model_input_names": ["input_ids", "token_type_ids", "attention_mask"]}
    saved.write_text(json.dumps(json.loads(saved.read_text()) | names))

    data = {"text": ["animal", "sound"], "label": "site", "client": None, "max_length": 5}
    result = run(tuning, {"data": data, "model": {"name": "bert", "lora": None}, "partition": {"clients": 2}})
    frame = pd.DataFrame(TEST_ROWS)
    options = {"truncation": True, "max_length": 5, "padding": True, "return_token_type_ids": True}
    inputs = with_types(list(frame.animal), list(frame.sound), return_tensors="pt", **options)
    assert inputs["token_type_ids"].any()
    loss = network(**inputs, labels=torch.tensor(frame.site)).loss.item()
    assert result.rounds.test_loss[0] == pytest.approx(loss, abs=1e-5)


def test_a_packed_model_from_scratch_exports_its_own_scores(run, transformers, tuning):
    data = {"text": "sound", "pack": True, "max_length": 6, "tokenizer": "characters"}
    layers = (tuning, {"data": data, "model": SCRATCH | {"config": SMALL_GPT2}})
    result = run(*layers, out="scratch")
    assert result.rounds.test_loss[0] != run(*layers, {"seed": 1}).rounds.test_loss[0]

    assert main(["export", "scratch", "--model", "scratch.pt"]) == 0
    vocabulary = json.loads(Path("scratch.inputs.json").read_text())["vocabulary"]
    config = transformers.AutoConfig.for_model("gpt2", vocab_size=len(vocabulary), **SMALL_GPT2)
    network = transformers.AutoModelForCausalLM.from_config(config)
    network.load_state_dict(torch.load("scratch.pt"))
    rows = []
    for site in range(2):
        texts = [row["sound"] for row in TEST_ROWS if row["site"] == site]
        ids = [vocabulary.index(token) for text in texts for token in [*text, "<end>"]]
        rows += [ids[first : first + 6] for first in range(0, len(ids), 6)]
    assert result.rounds.test_loss[1] == pytest.approx(own_loss(network, zip(rows, rows, strict=True)), abs=1e-5)


def test_a_pretrained_model_takes_changes_to_its_configuration(run, transformers, tuning):
    result = run(tuning, ANSWERS, {"model": {"config": {"hidden_act": "relu"}}})
    network = transformers.AutoModelForCausalLM.from_pretrained("llama", hidden_act="relu")
    assert result.rounds.test_loss[0] == pytest.approx(own_loss(network, map(answered, TEST_ROWS)), abs=1e-5)


def test_the_dolly_job_on_stand_ins(run, tuning):
    rows = [
        {"instruction": row["animal"], "context": row["colour"], "response": row["sound"], "category": row["animal"]}
        for row in instructions()
    ]
    shortened = {"rounds": 1, "partition": {"clients": 2, "test_fraction": 0.2}, "run": {"device": "cpu"}}
    stand_ins = {"data": write_rows("dolly.jsonl", rows), "model": {"name": "llama"}}
    losses = run(read_toml(ROOT / "jobs/dolly_lora.toml"), shortened, stand_ins).rounds.test_loss
    assert losses[1] < losses[0]


def test_the_diloco_job_is_reported_in_perplexity(run, transformers):
    Path("plays.txt").write_text(400 * "To be, or not to be.\n")
    shortened = {"rounds": 2, "data": {"path": "plays.txt"}, "work": {"steps": 4}, "local": {"batch_size": 2}}
    result = run(read_toml(ROOT / "jobs/shakespeare_diloco.toml"), shortened, {"run": {"device": "cpu"}})
    assert result.updates.steps[:8].tolist() == [4, 4, 3, 2, 2, 2, 1, 1]
    assert result.rounds.test_loss[2] < result.rounds.test_loss[0]
    assert cross_entropy_column(result.config["model"], "test") == "test_loss"


REFUSALS = {
    "Did you mean model.config.n_layer": {"model": SCRATCH | {"config": {"n_layers": 1}}},
    "no model type .* Did you mean llama": {"model": SCRATCH | {"name": "lama"}},
    "Make it smaller in model.config": {"model": SCRATCH | {"config": {"n_layer": 9, "n_embd": 120_000}}},
    "would freeze random weights": {"model": {"pretrained": False}},
    "pretrained weights would be lost": {"model": {"config": {"intermediate_size": 8}}},
    "sees the whole text": {"model": SCRATCH | {"name": "bert"}},
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals_of_models(run, tuning, message):
    with pytest.raises(BadInput, match=message):
        run(tuning, ANSWERS, REFUSALS[message])


@pytest.mark.parametrize(
    ("template", "message"),
    [(None, "needs a chat template"), ("{{ raise_exception('No system') }}", r"line 1: .*template .*No system")],
)
def test_refusals_of_templates(tuning, template, message):
    Path("llama/chat_template.jinja").unlink()
    tokenizer(template).save_pretrained("llama")
    with pytest.raises(BadInput, match=message):
        converted(tuning, CHATS)
