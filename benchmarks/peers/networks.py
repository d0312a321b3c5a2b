"""The workloads' networks in plain torch, so that the other simulators' environments need no mpifed."""

import math
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn

VOCABULARY = 1000
TOKENS = 32
"""The length of every row of text."""
BASE_FOLDER = Path("runs/benchmarks/distilbert").absolute()
LORA = {"rank": 4, "alpha": 16, "targets": ["q_lin", "v_lin"]}


def linear():
    return nn.Linear(60, 10)


def mlp():
    return nn.Sequential(nn.Linear(784, 100), nn.ReLU(), nn.Linear(100, 10))


def lenet():
    return nn.Sequential(
        nn.Conv2d(1, 6, 5), nn.ReLU(), nn.MaxPool2d(2),
        nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(),
        nn.Linear(256, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10),
    )  # fmt: skip


def pfl_cnn():
    return nn.Sequential(
        nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Dropout(0.25),
        nn.Flatten(), nn.Linear(64 * 14 * 14, 128), nn.ReLU(), nn.Dropout(0.5), nn.Linear(128, 10),
    )  # fmt: skip


def vgg11():
    layers = []
    channels = 3
    for stage in ((64,), (128,), (256, 256), (512, 512), (512, 512)):
        for width in stage:
            convolution = nn.Conv2d(channels, width, 3, padding=1)
            nn.init.normal_(convolution.weight, std=math.sqrt(2 / (9 * width)))
            nn.init.zeros_(convolution.bias)
            layers += [convolution, nn.ReLU(inplace=True)]
            channels = width
        layers.append(nn.MaxPool2d(2))
    layers.append(nn.Flatten())
    for _ in range(2):
        layers += [nn.Dropout(0.5), nn.Linear(512, 512), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers, nn.Linear(512, 10))


def normed_convolution(channels, width, kernel, stride=1):
    convolution = nn.Conv2d(channels, width, kernel, stride, kernel // 2, bias=False)
    nn.init.kaiming_normal_(convolution.weight, mode="fan_out")
    return nn.Sequential(convolution, nn.GroupNorm(4, width))


class ResidualBlock(nn.Module):
    def __init__(self, channels, width):
        super().__init__()
        self.first = normed_convolution(channels, width, 3, stride=width // channels)
        self.second = normed_convolution(width, width, 3)
        self.shortcut = nn.Identity() if width == channels else normed_convolution(channels, width, 1, stride=2)

    def forward(self, x):
        return F.relu(self.second(F.relu(self.first(x), inplace=True)) + self.shortcut(x), inplace=True)


def resnet20():
    layers = [normed_convolution(3, 16, 3), nn.ReLU(inplace=True)]
    channels = 16
    for width in (16, 16, 16, 32, 32, 32, 64, 64, 64):
        layers.append(ResidualBlock(channels, width))
        channels = width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10))


class Transformer(nn.Module):
    """A classifier of texts, with two of torch's encoder layers of width 256 and their default dropout."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, 256)
        self.positions = nn.Parameter(torch.zeros(TOKENS, 256))
        self.layers = nn.Sequential(*(nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True) for _ in range(2)))
        self.head = nn.Linear(256, 10)

    def forward(self, tokens):
        return self.head(self.layers(self.embedding(tokens) + self.positions).mean(1))


def saved_distilbert():
    """Return the folder of a DistilBERT of the real size. Its weights are random, so nothing is downloaded."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if not (BASE_FOLDER / "model.safetensors").exists():
        transformers.DistilBertModel(transformers.DistilBertConfig()).save_pretrained(BASE_FOLDER)
    return str(BASE_FOLDER)


class AdaptedDistilbert(nn.Module):
    """The model of jobs/sst2_lora.toml."""

    def __init__(self):
        import peft
        import transformers

        super().__init__()
        load = transformers.AutoModelForSequenceClassification.from_pretrained
        base = load(saved_distilbert(), num_labels=10, use_kernels=False)  # On a GPU, those come from the hub.
        lora = peft.LoraConfig(
            task_type="SEQ_CLS", r=LORA["rank"], lora_alpha=LORA["alpha"], target_modules=LORA["targets"]
        )
        self.adapted = peft.get_peft_model(base, lora).train()

    def forward(self, tokens):
        return self.adapted(input_ids=tokens).logits
