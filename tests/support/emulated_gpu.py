"""A CUDA device that computes on the CPU. It has its own memory and CUDA's rules, and counts what is asked of it.

python emulated_gpu.py run run.device=cuda ...
"""

import contextlib
import os
import sys
import weakref
from collections import Counter
from types import SimpleNamespace
from unittest import mock

import torch
import torch._dynamo  # a dispatch mode imports it, which must not happen while torch.cuda is patched
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

DEVICE, HOST = torch.device("cuda", 0), torch.device("cpu")
READ_BACK = {"_local_scalar_dense", "nonzero", "masked_select", "equal", "_unique2"}
ALLOCATE = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided", "_unsafe_view", "lift_fresh"}
NEED_ALIGNMENT = {"convolution", "native_batch_norm", "native_group_norm", "native_layer_norm", "mkldnn_rnn_layer"}
MAY_MIX = {"copy_", "__getitem__", "__setitem__", "__set__", "grad", "view_as", "expand_as"}
MAY_MIX |= {"_has_compatible_shallow_copy_type", "_pack_padded_sequence"}


class Gpu:
    def __init__(self, capacity):
        self.capacity, self.used, self.peak, self.counts, self.is_working = capacity, 0, 0, Counter(), False

    def holds(self, value):
        return hasattr(storage_of(value), "is_on_device")

    def take(self, result):
        for storage in map(storage_of, tree_leaves(result)):
            if storage is not None and not hasattr(storage, "is_on_device"):
                if self.used + (size := storage.nbytes()) > self.capacity:
                    raise torch.OutOfMemoryError(f"CUDA out of memory. Tried to allocate {size} bytes")
                storage.is_on_device, self.used = True, self.used + size
                self.peak = max(self.peak, self.used)
                weakref.finalize(storage, self._free, size)
        return result

    def call(self, on_device, function, *args, **kwargs):
        outer, self.is_working = self.is_working, on_device
        try:
            return function(*args, **kwargs)
        finally:
            self.is_working = outer

    def transfer(self, tensor, to_device, waits):
        self.counts.update(transfers=1, waits=int(waits), bytes_to_device=tensor.nbytes * to_device)

    def _free(self, size):
        self.used -= size


def storage_of(value):
    with torch._C.DisableTorchFunction():
        while isinstance(value, torch.Tensor) and torch._C._functorch.is_batchedtensor(value):
            value = torch._C._functorch.get_unwrapped(value)
        is_real = isinstance(value, torch.Tensor) and not torch.nn.parameter.is_lazy(value) and not value.is_meta
        return value.untyped_storage() if is_real else None


class Places(TorchFunctionMode):
    """Where each tensor is."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_function__(self, function, types, args=(), kwargs=None):
        gpu, kwargs, name = self.gpu, dict(kwargs or {}), function.__name__
        is_there = bool(args) and gpu.holds(args[0])
        if name == "__get__":
            answers = {"device": DEVICE, "is_cuda": True, "is_cpu": False} if is_there else {}
            asked = function.__self__.__name__
            return answers[asked] if asked in answers else function(*args)
        if name in ("to", "cpu", "cuda"):
            return self._moved(name, is_there, *args, **kwargs)
        if name in ("numpy", "__array__", "pin_memory") and is_there:
            raise TypeError(f"{name} needs a tensor on the host")
        if name in ("pin_memory", "_parse_to", "device"):
            return args[0] if name == "pin_memory" else function(*args, **kwargs)
        kwargs.pop("pin_memory", None)
        gpu.counts["waits"] += name == "tolist" and is_there
        on_device = self._checked_operands(name, is_there, args, kwargs)
        if kwargs.get("device") is not None and (on_device := torch.device(kwargs["device"]).type == "cuda"):
            kwargs["device"] = HOST
            if name in ("tensor", "as_tensor"):
                gpu.transfer(made := function(*args, **kwargs).clone(), True, True)
                return gpu.take(made)
        if on_device and kwargs.get("generator") is not None:
            raise RuntimeError(f"{name} got a generator of the host")
        return gpu.call(on_device, function, *args, **kwargs)

    def _checked_operands(self, name, is_there, args, kwargs):
        """Whether the device does the work."""
        gpu, tensors = self.gpu, [one for one in tree_leaves((args, kwargs)) if storage_of(one) is not None]
        on_host = [one for one in tensors if not gpu.holds(one) and one.dim()]
        on_device = any(map(gpu.holds, tensors))
        if name == "copy_":
            if is_there != gpu.holds(args[1]):
                gpu.transfer(args[1], is_there, not kwargs.get("non_blocking"))
            return is_there
        if name in ("__getitem__", "__setitem__") and on_device:
            if not is_there and name == "__getitem__":
                raise RuntimeError("indices on the device, for a tensor on the host")
            gpu.counts["waits"] += any(getattr(one, "ndim", 0) and not gpu.holds(one) for one in tree_leaves(args[1]))
        if on_device and on_host and name not in MAY_MIX:
            raise RuntimeError(f"Expected all tensors to be on the same device, in {name}")
        return on_device

    def _moved(self, name, is_there, tensor, *args, copy=False, **kwargs):
        device, dtype, waits = torch.device(name) if name != "to" else None, None, not kwargs.get("non_blocking")
        if name == "to" and args and isinstance(args[0], torch.Tensor):
            device, dtype = DEVICE if self.gpu.holds(args[0]) else HOST, args[0].dtype
        elif name == "to":
            device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
        if device is not None and device.type == "meta":
            return tensor.to(device, dtype)
        ends_there = is_there if device is None else device.type == "cuda"
        if crosses := ends_there != is_there:
            self.gpu.transfer(tensor, ends_there, waits)
        moved = self.gpu.call(is_there and ends_there, tensor.to, dtype or tensor.dtype, copy=copy or crosses)
        return self.gpu.take(moved) if ends_there else moved


class Kernels(TorchDispatchMode):
    """What the device runs, also in a backward pass."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        name, composite = operation.overloadpacket.__name__, torch._C.DispatchKey.CompositeImplicitAutograd
        if torch._C._dispatch_has_kernel_for_dispatch_key(operation.name(), composite):
            with self:  # inference mode leaves these whole
                return operation._op_dk(composite, *args, **(kwargs or {}))
        result = operation(*args, **(kwargs or {}))
        if self.gpu.is_working and not operation.is_view:
            self.gpu.counts["waits" if name in READ_BACK else "launches"] += name not in ALLOCATE
            tensors = [one for one in args if isinstance(one, torch.Tensor)]
            if name in NEED_ALIGNMENT and any(one.storage_offset() * one.itemsize % 16 for one in tensors):
                raise RuntimeError(f"misaligned address, in {name}")
            if name == "bmm" and args[0].shape[-1] == 1:
                raise RuntimeError("a bmm with an inner size of 1 needs a C compiler")
            if not operation._schema.is_mutable:
                self.gpu.take(result)
        return result


@contextlib.contextmanager
def emulated_gpu(capacity=2**33):
    gpu = Gpu(capacity)
    answers = {"is_available": True, "is_initialized": True, "is_bf16_supported": True, "device_count": 1}
    answers |= {"current_device": 0, "get_device_name": "emulated", "set_device": None, "_lazy_init": None}
    answers |= {"memory_reserved": 0, "memory_allocated": 0, "manual_seed_all": None}
    members = {name: lambda *_, answer=answer, **__: answer for name, answer in answers.items()}
    with (
        mock.patch.multiple(
            torch.cuda,
            **members,
            default_generators=(torch.default_generator,),
            get_device_properties=lambda device: SimpleNamespace(uuid=os.environ.get("EMULATED_UUID", "GPU-0")),
            mem_get_info=lambda device: (gpu.capacity - gpu.used, gpu.capacity),
            synchronize=lambda device=None: gpu.counts.update(waits=1),
        ),
        mock.patch("torch.accelerator.current_accelerator", lambda check_available=False: torch.device("cuda")),
        mock.patch("torch.backends.cudnn.is_acceptable", lambda tensor: False, create=True),
        Kernels(gpu),
        Places(gpu),
    ):
        yield gpu


if __name__ == "__main__":
    from mpifed.cli.main import main

    with emulated_gpu():
        sys.exit(main(sys.argv[1:]))
