"""The tokens and targets that a causal model of Hugging Face's gets, against its own loss."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from data_files import cache_entry

from mpifed import BadInput
from mpifed.data.corpus import open_corpus

pytestmark = pytest.mark.slow
WORDS = ["<unk>", "<s>", "</s>", "red", "cat", "sits"]
TEXT = {
    "rounds": 1,
    "data": {"kind": "jsonl", "path": "rows.jsonl", "text": "text"},
    "partition": {"clients": 1},
    "model": {"kind": "huggingface", "name": "base", "task": "tokens"},
}


def save_tokenizer(template, words=WORDS, folder="base"):
    import transformers
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    core = Tokenizer(models.WordLevel({word: number for number, word in enumerate(words)}, "<unk>"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    core.post_processor = processors.TemplateProcessing(single=template, special_tokens=[("<s>", 1), ("</s>", 2)])
    special = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>", "pad_token": "</s>"}
    transformers.PreTrainedTokenizerFast(tokenizer_object=core, **special).save_pretrained(folder)


@pytest.fixture
def base():
    import transformers

    torch.manual_seed(0)
    sizes = {"n_embd": 8, "n_layer": 1, "n_head": 2, "initializer_range": 0.5}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=6, bos_token_id=1, eos_token_id=2, **sizes))
    model.save_pretrained("base")
    return model.eval()


def tokens(texts, *layers):
    Path("rows.jsonl").write_text("\n".join(json.dumps({"text": text}) for text in texts))
    corpus = open_corpus(cache_entry(TEXT, *layers))
    return [[int(x[0]), *y[y >= 0].tolist()] for x, y in zip(corpus.x, corpus.y, strict=True)]


@pytest.mark.parametrize("template", ["<s> $A", "<s> $A </s>"])
def test_a_text_has_one_bos_and_one_eos(template):
    save_tokenizer(template, folder="mine")
    settings = {"data": {"tokenizer": "mine"}, "model": {"kind": "lstm", "task": "tokens"}}
    assert tokens(["red cat", "<s> red cat </s>", "red cat </s>\n"], settings) == [[1, 3, 4, 2]] * 3
    short = tokens(["red cat sits", "red"], settings, {"data": {"max_length": 3}})
    assert short == [[1, 3, 4], [1, 3, 2]]


def test_a_tokenizer_that_adds_no_bos_gives_none(base):
    save_tokenizer("$A")
    assert tokens(["red cat", "cat"]) == [[3, 4, 2], [4, 2]]


def test_the_end_of_a_text_counts_though_it_is_also_the_padding(run, base):
    save_tokenizer("<s> $A")
    rows = [{"text": text, "split": split} for text in ("red cat sits", "cat") for split in ("train", "test")]
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    ids = torch.tensor([[1, 3, 4, 5, 2], [1, 4, 2, -100, -100]])
    expected = base(input_ids=ids.clamp(min=0), labels=ids).loss.item()
    assert run(TEXT, {"data": {"split": "split"}}).rounds.test_loss[0] == pytest.approx(expected, abs=1e-5)


def test_labels_as_transformers_takes_them_are_shifted(run, base):
    ids = np.random.default_rng(0).integers(3, 6, size=(8, 7))
    ids[:4, 5:] = 2
    mask = np.ones_like(ids)
    mask[:4, 5:] = 0
    labels = np.where(np.arange(7) < 2, -100, ids)
    inputs = {"input_ids": ids, "attention_mask": mask}
    made = {"x": inputs, "y": labels, "x_test": inputs, "y_test": labels}
    given = {name: torch.tensor(values) for name, values in (inputs | {"labels": np.where(mask, labels, -100)}).items()}
    result = run(TEXT, data=lambda: made)
    assert result.rounds.test_loss[0] == pytest.approx(base(**given).loss.item(), abs=1e-5)


def test_a_model_without_its_tokenizer_is_refused(base):
    with pytest.raises(BadInput, match=r"lacks its tokenizer's files.* data\.tokenizer"):
        tokens(["red cat"])


def test_a_name_that_stands_for_another_vocabulary_is_converted_again(monkeypatch, base):
    import huggingface_hub.constants

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(Path("hub").absolute()))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    Path("hub/models--lab--words/refs").mkdir(parents=True)
    revision = "0" * 40
    snapshot = f"hub/models--lab--words/snapshots/{revision}"
    Path("hub/models--lab--words/refs/main").write_text(revision)
    base.config.save_pretrained(snapshot)
    settings = {"data": {"tokenizer": "lab/words"}, "model": {"kind": "lstm", "task": "tokens"}}
    for words, expected in ((WORDS, [3, 4, 2]), (WORDS[:3] + WORDS[:2:-1], [5, 4, 2])):
        save_tokenizer("$A", words, snapshot)
        assert tokens(["red cat"], settings) == [expected]
