"""Scores exported models with torch, torchvision and peft alone. It runs as a script, and never imports mpifed.

Its argument is a file of cases that torch saved. It prints each case's summed loss, right answers and targets.
"""

import json
import sys
from itertools import pairwise
from pathlib import Path

import stateful_models
import torch
from torch import nn
from torch.nn import functional


class Lstm(nn.Module):
    def __init__(self, tokens, outputs, everywhere):
        super().__init__()
        self.embedding, self.head, self.everywhere = nn.Embedding(tokens, 8), nn.Linear(4, outputs), everywhere
        self.layers = nn.ModuleList([nn.LSTM(8, 4, batch_first=True)])

    def forward(self, ids):
        states = self.layers[0](self.embedding(ids))[0]
        return self.head(states if self.everywhere else states[:, -1])


class ByPosition(nn.Module):
    """A user's network for any task, with BatchNorm and a frozen layer that is drawn at random."""

    def __init__(self, shape, outputs, task, width=6):
        super().__init__()
        self.task = task
        self.embedding = nn.Embedding(12, 3) if task == "tokens" else None
        self.frozen = nn.Conv1d(3 if task == "tokens" else shape[0], width, 1).requires_grad_(False)
        self.norm, self.head = nn.BatchNorm1d(width), nn.Conv1d(width, outputs, 1)

    def forward(self, x):
        channels = self.embedding(x).mT if self.embedding else x.reshape(*x.shape[:2], -1)
        outputs = self.head(self.norm(self.frozen(channels)).tanh())
        if self.task == "segmentation":
            return outputs.unflatten(2, x.shape[2:])
        return outputs.mT if self.task == "tokens" else outputs.mean(2)


def convolutions(channels, size, padding):
    pairs = pairwise(channels)
    return [layer for pair in pairs for layer in (nn.Conv2d(*pair, size, padding=padding), nn.ReLU())]


def vgg11(outputs):
    layers = []
    for stage in ((1, 64), (64, 128), (128, 256, 256), (256, 512, 512), (512, 512, 512)):
        layers += [*convolutions(stage, 3, 1), nn.MaxPool2d(2, ceil_mode=True)]
    dense = [layer for _ in range(2) for layer in (nn.Dropout(), nn.Linear(512, 512), nn.ReLU())]
    return nn.Sequential(*layers, nn.Flatten(), *dense, nn.Linear(512, outputs))


def resnet18(outputs):
    """torchvision's, with the first layers that CIFAR's small images are given."""
    from torchvision import models

    network = models.resnet18(num_classes=outputs)
    network.conv1 = nn.Conv2d(3, 64, 3, padding=1, bias=False)
    network.maxpool = nn.Identity()
    return network


def two_stages(channels, padding, widths):
    layers = [
        layer for pair in (channels[:2], channels[1:]) for layer in (*convolutions(pair, 5, padding), nn.MaxPool2d(2))
    ]
    dense = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers, nn.Flatten(), *dense[:-1])


def pretrained(case):
    import transformers

    options = {} if case["head"] == "CausalLM" else {"num_labels": case["outputs"]}
    network = getattr(transformers, f"AutoModelFor{case['head']}").from_pretrained(case["model"]["name"], **options)
    if case["head"] == "SequenceClassification" and network.config.get_text_config().pad_token_id is None:
        network.config.pad_token_id = 0
    return network


def network_of(case):
    settings, shape, outputs = case["model"], case["x"].shape[1:], case["outputs"]
    match settings["kind"]:
        case "linear":
            return nn.Linear(shape[0], outputs)
        case "mlp":
            hidden = int(100 * case.get("level", 1))
            return nn.Sequential(nn.Linear(shape[0], hidden), nn.ReLU(), nn.Linear(hidden, outputs))
        case "lenet":
            return two_stages((1, 6, 16), 0, (16, 120, 84, outputs))
        case "cnn":
            return two_stages((1, 32, 64), 2, (64 * 4 * 4, 512, outputs))
        case "vgg11":
            return vgg11(outputs)
        case "resnet":
            return resnet18(outputs)
        case "lstm":
            return Lstm(12, outputs, case["task"] == "tokens")
        case "torchvision":
            from torchvision import models

            return models.get_model(settings["name"], num_classes=outputs)
        case "huggingface":
            return pretrained(case)
        case "python":
            name = settings["factory"].rpartition(":")[2]
            return (globals().get(name) or getattr(stateful_models, name))(shape, outputs, **settings.get("args", {}))


def loaded(case, export):
    network = network_of(case)
    if export.endswith(".pt"):
        network.load_state_dict(torch.load(export), strict=case["is_whole"])
        return network
    import peft

    return peft.PeftModel.from_pretrained(network, export)


def sums(task, outputs, targets):
    if task == "regression":
        return [functional.mse_loss(outputs, targets.float()).item() * len(targets), 0, len(targets)]
    if task == "multilabel":
        loss = functional.binary_cross_entropy_with_logits(outputs, targets.float(), reduction="sum")
        return [loss.item(), ((outputs > 0) == targets).sum().item(), targets.numel()]
    outputs = {"classification": outputs, "segmentation": outputs, "tokens": outputs.movedim(-1, 1)}[task]
    loss = functional.cross_entropy(outputs, targets, reduction="sum")
    return [loss.item(), (outputs.argmax(1) == targets).sum().item(), targets.numel()]


@torch.no_grad()
def score(case):
    totals = torch.zeros(3, dtype=torch.float64)
    for export, rows in case["exports"].items():
        x = case["x"][rows]
        if export.endswith(".pt"):
            inputs = json.loads(Path(export).with_suffix(".inputs.json").read_text())
            if x.is_floating_point():
                x = (x * inputs["input_scale"] - torch.tensor(inputs["input_mean"])) / torch.tensor(
                    inputs["input_deviation"]
                )
        network, x = loaded(case, export).eval(), x.float() if x.is_floating_point() else x
        outputs = network(x)
        totals += torch.tensor(sums(case["task"], getattr(outputs, "logits", outputs), case["y"][rows]))
    return totals.tolist()


def scores_or_faults(cases):
    found = {}
    for name, case in cases.items():
        try:
            found[name] = score(case)
        except Exception as error:
            found[name] = repr(error)
    return found


if __name__ == "__main__":
    sys.modules["mpifed"] = None  # so that importing it fails
    print(json.dumps(scores_or_faults(torch.load(sys.argv[1]))))
