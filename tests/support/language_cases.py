"""Tiny language models, tokenizers and files of instructions, and their cases for the laws."""

import json
from pathlib import Path

import numpy as np
from cases import STORED_FILES

COLOURS = ["red", "green", "blue"]
ANIMALS = ["cat", "dog", "bird", "{cat}"]
SOUNDS = dict(zip(ANIMALS, ["purrs", "barks loudly", "sings and sings", "purrs"], strict=True))
SPECIAL = ["</s>", "<unk>", "<s>", "<user>", "<assistant>", "<system>"]
WORDS = [*SPECIAL, "Q:", "A:", "purrs", "barks", "loudly", "sings", "and", *COLOURS, *ANIMALS]
PROMPT = "Q: {colour} {animal} A:"

_LOOP = "<s>{% for m in messages %}<{{ m.role }}> BODY{% endfor %}"
_TURN = "{{ m.content }} </s> "
_HEADER = "{% if add_generation_prompt %}<assistant> {% endif %}"
_MARKED = (
    "{% if m.role == 'assistant' %}{% generation %}INSIDE{% endgeneration %}OUTSIDE{% else %}" + _TURN + "{% endif %}"
)
TEMPLATES = {
    "markers": _LOOP.replace("BODY", _MARKED.replace("INSIDE", _TURN).replace("OUTSIDE", "")) + _HEADER,
    "the stop after the markers": _LOOP.replace(
        "BODY", _MARKED.replace("INSIDE", "{{ m.content }}").replace("OUTSIDE", " </s> ")
    ),
    "no markers": _LOOP.replace("BODY", _TURN) + _HEADER,
    "no prompt for an answer": _LOOP.replace("BODY", _TURN),
    "other layouts of its beginnings": _LOOP.replace(
        "BODY", _TURN + "{% if loop.last and messages|length < 4 %}and {% endif %}"
    )
    + _HEADER,
}
"""All lay a chat of four turns or more out alike."""


def tokenizer(template=TEMPLATES["markers"]):
    """It adds a BOS and no EOS. Its EOS is also its padding token, and has the number of mpifed's padding."""
    import transformers
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    core = Tokenizer(models.WordLevel({word: number for number, word in enumerate(WORDS)}, "<unk>"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    ends = [(token, WORDS.index(token)) for token in ("<s>", "</s>")]
    core.post_processor = processors.TemplateProcessing(single="<s> $A", pair="<s> $A </s> $B:1", special_tokens=ends)
    core.add_special_tokens(SPECIAL)
    names = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>", "pad_token": "</s>"}
    inputs = ["input_ids", "attention_mask"]
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, chat_template=template, model_input_names=inputs, **names
    )


def saved_llama(folder, template=TEMPLATES["markers"]):
    import torch
    import transformers

    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=len(WORDS), initializer_range=0.2, bos_token_id=2, eos_token_id=0, **sizes
    )
    torch.manual_seed(0)
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    tokenizer(template).save_pretrained(folder)
    return str(folder)


def instructions():
    """Return each question once for training and once for the test, with two clients."""
    rows = []
    for split in ("train", "test"):
        for colour in ["", *COLOURS]:
            for animal in ANIMALS:
                turns = [f"{colour} {animal}", SOUNDS[animal], "dog", SOUNDS["dog"]]
                roles = ["user", "assistant"] * 2
                chat = [{"role": role, "content": turn} for role, turn in zip(roles, turns, strict=True)]
                if colour:
                    chat.insert(0, {"role": "system", "content": colour})
                row = {"colour": colour or None, "animal": animal, "sound": SOUNDS[animal], "chat": chat}
                rows.append(row | {"split": split, "site": len(rows) // len(ANIMALS) % 2})
    return rows


def random_texts(count, words=60, shortest=1, longest=9, seed=0):
    random = np.random.default_rng(seed)
    lengths = random.integers(shortest, longest + 1, count)
    return [" ".join(f"w{word}" for word in random.integers(words, size=length)) for length in lengths]


def write_rows(path, rows):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return {"kind": "jsonl", "path": str(path)}


_VISITS = {"kind": "csv", "path": str(STORED_FILES / "visits.csv"), "client": "site"}
_LSTM = {"model": {"kind": "lstm", "embedding": 3, "hidden": [4]}, "partition": {"test_fraction": 0.2}}
LANGUAGE = {
    "answers": _LSTM | {"data": _VISITS | {"prompt": "{split}: {label}?", "answer": "remark"}},
    "packed": _LSTM | {"data": _VISITS | {"text": "remark", "pack": True, "max_length": 7}},
    "pairs": _LSTM | {"data": _VISITS | {"text": ["remark", "split"]}},
}
"""On top of `BLOBS`. They need no library of Hugging Face's."""
