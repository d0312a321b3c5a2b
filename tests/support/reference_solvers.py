"""DiLoCo, FedExP, FedSAM and kept solvers, written plainly on top of `Reference`. Each client has its `torch.optim`."""

import numpy as np
import torch
from reference import Reference
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector


class SolverReference(Reference):
    def __init__(self, config, data, module):
        super().__init__(config, data, module)
        self.server = config["server"]
        self.optimizers = {}
        self.deltas = []
        self.waiting = []
        self.server_rates = []
        self.outer_model = torch.zeros_like(self.x)
        if self.server["kind"] == "nesterov":
            self.outer = torch.optim.SGD([self.outer_model], self.server["lr"], self.server["momentum"], nesterov=True)

    def rate(self, number):
        return super().rate(number) * min(1, number / (self.local["warmup_rounds"] or 1))

    def loss_gradient(self, w, rows):
        loss = cross_entropy(self.outputs(w, self.data["x"][rows]), torch.tensor(self.data["y"][rows]))
        return parameters_to_vector(torch.autograd.grad(loss, list(self.module.parameters())))

    def new_optimizer(self):
        y = torch.zeros_like(self.x)
        local = self.local
        if local["kind"] == "adamw":
            return y, torch.optim.AdamW([y], betas=local["betas"], weight_decay=local["weight_decay"])
        return y, torch.optim.SGD([y], 1, local["momentum"], 0, local["weight_decay"], local["nesterov"])

    def train(self, client, key, x, steps, lr, mean_memory):
        local = self.local
        if not (local["keep_state"] and client in self.optimizers):
            self.optimizers[client] = self.new_optimizer()
        y, optimizer = self.optimizers[client]
        y.copy_(x)
        batches = self.batches(client, key)
        for step in range(steps):
            rows = next(batches)
            g = self.loss_gradient(y, rows)
            g = self.loss_gradient(y + local["sam_radius"] * g / (g.norm() + 1e-16), rows)
            if local["clip_norm"]:
                g *= min(1, local["clip_norm"] / g.norm())
            y.grad = g + local["mu"] * (y - x)
            optimizer.param_groups[0]["lr"] = lr * local.get("within_round_decay", 1) ** step
            optimizer.step()
        self.deltas.append(y - x)
        return y - x

    def coefficients(self, jobs):
        self.deltas = []
        self.p = self.shares[jobs.client] / self.shares[jobs.client].sum()
        self.c = self.p if self.server.get("delay") else super().coefficients(jobs)
        return self.c

    def server_step(self, update, lr):
        if self.server["kind"] == "fedexp":
            squares = [
                float((c / p * delta).norm()) ** 2 for c, p, delta in zip(self.c, self.p, self.deltas, strict=True)
            ]
            slack = len(squares) * self.server["epsilon"]
            self.server_rates.append(max(1, np.dot(self.p, squares) / (2 * (float(update @ update) + slack))))
            return self.server_rates[-1] * update
        if self.server["kind"] != "nesterov":
            return super().server_step(update, lr)

        # N arrivals together move the model as far as one step of torch's does on their mean.
        delay = self.server["delay"] or 1
        self.waiting.append(update)
        if len(self.waiting) < delay:
            return self.server["lr"] * update / delay
        self.outer_model.zero_().grad = -sum(self.waiting) / delay
        self.outer.step()
        moved_already = self.server["lr"] * sum(self.waiting[:-1]) / delay
        self.waiting = []
        return self.outer_model - moved_already
