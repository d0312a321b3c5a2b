"""SCAFFOLD with NIID-Bench's weights: models are averaged by samples, but control variates evenly."""

import mpifed


class EvenScaffold(mpifed.Algorithm):
    client_state = server_state = ("control",)
    vectors_sent = 2

    def __init__(self, clients):
        self.clients = clients

    def train(self, block):
        own, common = block.state("control"), block.server["control"]
        delta = block.descend(correction=common - own) - block.start
        change = -common - delta / (block.lr * block.normalizers)
        return mpifed.Update(delta, state={"control": own + change}, sums={"control": change / self.clients})
