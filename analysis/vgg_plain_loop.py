"""The first rounds of FedAvg with the narrow VGG-11, in plain torch and beside a run of jobs/studies/fednova_vgg.toml.

    python vgg_plain_loop.py "runs/fednova_vgg/plain,algorithm.kind=fedavg,seed=0" --rounds 5

Only the data's folder and each client's count of each class come from the run. The loop draws its own samples, weights,
crops and dropout, so the two agree only as two seeds do.
"""

import argparse
import copy
import os
import pickle
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional

import mpifed

LAYERS = (16, "pool", 32, "pool", 64, 64, "pool", 128, 128, "pool", 128, 128, "pool")


def network():
    layers, channels = [], 3
    for layer in LAYERS:
        if layer == "pool":
            layers.append(nn.MaxPool2d(2))
            continue
        convolution = nn.Conv2d(channels, layer, 3, padding=1)
        nn.init.kaiming_normal_(convolution.weight, mode="fan_out")
        nn.init.zeros_(convolution.bias)
        layers += [convolution, nn.ReLU()]
        channels = layer
    head = [nn.Dropout(), nn.Linear(128, 128), nn.ReLU(), nn.Dropout(), nn.Linear(128, 128), nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten(), *head, nn.Linear(128, 10))


def read(files):
    stored = [pickle.loads(file.read_bytes(), encoding="bytes") for file in files]
    batches = [{os.fsdecode(key): value for key, value in batch.items()} for batch in stored]
    images = np.concatenate([batch["data"] for batch in batches]).reshape(-1, 3, 32, 32)
    return torch.from_numpy(images) / 255, torch.tensor([label for batch in batches for label in batch["labels"]])


def dealt(labels, counts):
    """Each client's rows, given its count of each class."""
    by_class = [torch.where(labels == label)[0].split(counts[:, label].tolist()) for label in range(10)]
    return [torch.cat(pieces) for pieces in zip(*by_class, strict=True)]


def augmented(images):
    padded = functional.pad(images, (4, 4, 4, 4))
    corners = torch.randint(9, (len(images), 2)).tolist()
    crops = torch.stack([image[:, y : y + 32, x : x + 32] for image, (y, x) in zip(padded, corners, strict=True)])
    return torch.where(torch.rand(len(images), 1, 1, 1) < 0.5, crops.flip(3), crops)


def train(model, images, labels, standardized):
    """Two epochs. Returns the mean of the batches' losses."""
    solver = torch.optim.SGD(model.parameters(), lr=0.05, weight_decay=1e-4)
    losses = []
    for _ in range(2):
        for batch in torch.randperm(len(labels)).split(32):
            loss = functional.cross_entropy(model(standardized(augmented(images[batch]))), labels[batch])
            solver.zero_grad()
            loss.backward()
            solver.step()
            losses.append(loss.item())
    return np.mean(losses)


def rounds_of_fedavg(folder, counts):
    """Yields each round's training loss, test loss and test accuracy."""
    images, labels = read(sorted(folder.rglob("data_batch_?")))
    test_images, test_labels = read(folder.rglob("test_batch"))
    deviation, mean = torch.std_mean(images, dim=(0, 2, 3), keepdim=True)

    def standardized(batch):
        return ((batch - mean) / deviation).contiguous(memory_format=torch.channels_last)

    server = network().to(memory_format=torch.channels_last).eval()
    while True:
        average = {name: torch.zeros_like(value) for name, value in server.state_dict().items()}
        train_loss = 0
        for rows in dealt(labels, counts):
            share = len(rows) / len(labels)
            client = copy.deepcopy(server).train()
            train_loss += share * train(client, images[rows], labels[rows], standardized)
            for name, value in client.state_dict().items():
                average[name] += share * value
        server.load_state_dict(average)
        with torch.no_grad():
            logits = torch.cat([server(standardized(batch)) for batch in test_images.split(100)])
        accuracy = (logits.argmax(1) == test_labels).float().mean()
        yield train_loss, functional.cross_entropy(logits, test_labels).item(), accuracy.item()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path, help="a run of FedAvg from that sweep")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--data", type=Path, help="the folder of CIFAR-10, if the run has no data.path")
    given = parser.parse_args()
    trace = mpifed.read_trace(given.run)
    folder = given.data or trace.config["data"]["path"] or parser.error("the run has no data.path, so give --data")
    torch.manual_seed(0)
    torch.set_num_threads(1)

    columns = ["train_loss", "test_loss", "test_accuracy"]
    loop = rounds_of_fedavg(Path(folder), np.stack(trace.clients.label_counts))
    print("round", *columns, "(plain torch / mpifed, which has nan where it did not evaluate)")
    for number in range(1, given.rounds + 1):
        pairs = zip(next(loop), trace.rounds.loc[number, columns], strict=True)
        print(number, *(f"{plain:.3f} / {ours:.3f}" for plain, ours in pairs), sep="    ", flush=True)
