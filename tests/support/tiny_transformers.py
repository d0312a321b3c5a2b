"""Random models of Hugging Face's, of the smallest kind, saved as pretrained ones are."""

import torch

VOCABULARY = 12
_SMALL = {
    "vocab_size": VOCABULARY,
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "max_position_embeddings": 16,
    "initializer_range": 0.3,
}
_DECODER = _SMALL | {"num_key_value_heads": 2, "head_dim": 4}
_BART = {f"{side}_{key}": 2 for side in ("encoder", "decoder") for key in ("layers", "attention_heads", "ffn_dim")}
_VISION = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
_VISION |= {"image_size": 4, "patch_size": 2}
MODELS = {
    "bert": ("BertForMaskedLM", _SMALL),
    "peeking_bert": ("BertLMHeadModel", _SMALL),
    "deberta": ("DebertaV2ForMaskedLM", _SMALL | {"pooler_hidden_size": 8}),
    "bart": ("BartModel", _BART | {"vocab_size": VOCABULARY, "d_model": 8, "eos_token_id": VOCABULARY - 1}),
    "llama": ("LlamaForCausalLM", _DECODER | {"eos_token_id": [0, 3]}),
    "headless_llama": ("LlamaModel", _DECODER),
    "mixtral": ("MixtralForCausalLM", _DECODER | {"num_local_experts": 4, "num_hidden_layers": 2}),
    "codegen": (
        "CodeGenForCausalLM",
        {"vocab_size": VOCABULARY, "n_embd": 16, "n_layer": 1, "n_head": 4, "rotary_dim": 2},
    ),
    "gemma3": (
        "Gemma3ForConditionalGeneration",
        {"text_config": _DECODER, "vision_config": _VISION, "mm_tokens_per_image": 4},
    ),
    "resnet": ("ResNetModel", {"embedding_size": 4, "hidden_sizes": [4], "depths": [1], "layer_type": "basic"}),
}


def saved(name, folder):
    import transformers

    class_name, settings = MODELS[name]
    kind = getattr(transformers, class_name)
    torch.manual_seed(0)
    kind(kind.config_class(**settings)).save_pretrained(folder / name)
    return str(folder / name)
