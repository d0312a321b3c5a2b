"""Refusing tensors that cannot be trained and averaged as parts of one flat vector."""

from itertools import chain

from torch import nn

from mpifed.errors import BadInput


def refuse_shared_memory(module: nn.Module) -> None:
    """Raise BadInput for two parameters over the same memory, which would come untied as soon as a client trains."""
    names_by_address: dict[int, str] = {}
    for name, parameter in module.named_parameters():
        if nn.parameter.is_lazy(parameter) or parameter.numel() == 0:
            continue
        first_name = names_by_address.setdefault(parameter.data_ptr(), name)
        if first_name != name:
            raise BadInput(
                f"The model's {name} and {first_name} are two parameters over the same memory. "
                "Use one Parameter in both places, as in functional.linear(x, encoder.weight.T)."
            )


def refuse_untrainable_tensors(module: nn.Module) -> None:
    """Raise BadInput if nothing trains, if a tensor is complex, or if a trainable one is not finite."""
    if not any(parameter.requires_grad for parameter in module.parameters()):
        raise BadInput("The model has no trainable parameters. Unfreeze some.")
    for name, tensor in chain(module.named_parameters(), module.named_buffers()):
        if tensor.is_complex():
            raise BadInput(f"The model's {name} is complex. Store it with torch.view_as_real.")
        if tensor.requires_grad and not tensor.isfinite().all():
            raise BadInput(f"The model's {name} starts with values that are not finite. Check how it is set.")
