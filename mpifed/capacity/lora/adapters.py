"""Finding a model's adapters. Each is a product L K, whose factors peft calls B and A."""

from dataclasses import dataclass

from torch import Tensor

from mpifed.capacity.cuts import Cuts, Span, Stretch
from mpifed.models.layout import Slot
from mpifed.models.model import Model

_PEFTS_NAMES = {".lora_B.": ".lora_A.", ".lora_embedding_B.": ".lora_embedding_A."}


@dataclass(frozen=True)
class Adapter:
    """Where one adapter's factors lie in the model's vector."""

    left: Slot
    """L, with a column for each rank."""
    right: Slot | Tensor
    """K, with a row for each rank. Under `model.lora.freeze_a` it is the frozen parameter itself."""
    right_name: str

    @property
    def slots(self) -> list[Slot]:
        """The factors that train."""
        return [self.left, self.right] if isinstance(self.right, Slot) else [self.left]

    def factors(self, parameters: Tensor, rank: int | None = None) -> tuple[Tensor, Tensor]:
        """Return the first ranks of L and of K, as matrices in float64."""
        right = self.right.of(parameters) if isinstance(self.right, Slot) else self.right
        return self.left.of(parameters).flatten(1)[:, :rank].double(), right.flatten(1)[:rank].double()


def find_adapters(model: Model) -> list[Adapter]:
    slots = {slot.name: slot for slot in model.layout.parameters}
    adapters = []
    for name, left in slots.items():
        for of_left, of_right in _PEFTS_NAMES.items():
            if of_left in name:
                right_name = name.replace(of_left, of_right)
                right = slots.get(right_name) or model.module.get_parameter(right_name)
                adapters.append(Adapter(left, right, right_name))
    return adapters


def cuts_by_rank(adapters: list[Adapter]) -> Cuts:
    """Return the cuts with one axis, whose channels are the ranks of all adapters."""
    ranks: Span = (Stretch(axis=0),)
    spans = {}
    for adapter in adapters:
        spans[adapter.left.name] = {1: ranks}
        spans[adapter.right_name] = {0: ranks}
    return Cuts(sizes=(adapters[0].left.shape[1],), hidden=1, spans=spans)
