"""How a stream of weights gets from a trainer's process into samplers', one bounded bucket at a time."""

import io
import math
import pickle
from collections.abc import Iterable, Iterator
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from rl_engine.interfaces import NamedTensor
from rl_engine.model_files import buckets
from rl_engine.ray.rendezvous import TIMEOUT

ALIGNMENT = 16

Contents = list[tuple[str, torch.dtype, tuple[int, ...]]]

_HANDLE_PARTS = {
    ("torch", "Size"),
    ("torch", "Tensor"),
    ("torch.storage", "TypedStorage"),
    ("torch.storage", "UntypedStorage"),
    *(
        ("torch.multiprocessing.reductions", f"rebuild_{part}")
        for part in ("cuda_tensor", "tensor", "typed_storage", "storage_filename")
    ),
}


def _room(dtype: torch.dtype, shape: tuple[int, ...]) -> int:
    size = math.prod(shape) * dtype.itemsize
    return size + -size % ALIGNMENT


def _views(flat: Tensor, contents: Contents) -> Iterator[NamedTensor]:
    parts = flat.split([_room(dtype, shape) for _, dtype, shape in contents])
    for (name, dtype, shape), part in zip(contents, parts, strict=True):
        yield name, part.view(dtype)[: math.prod(shape)].view(shape)


class _Unpickler(pickle.Unpickler):
    """Anyone on a cluster's network can reach gloo, so a message may hold only plain values and handles."""

    def find_class(self, module: str, name: str) -> Any:
        is_dtype = module == "torch" and isinstance(vars(torch).get(name), torch.dtype)
        if not is_dtype and (module, name) not in _HANDLE_PARTS:
            raise pickle.UnpicklingError(f"{module}.{name} has no place in a stream of weights")
        return super().find_class(module, name)


class Transport:
    """Rank 0 sends, and all others receive. A bucket travels as a list of contents and one flat buffer."""

    def __init__(self, store: dist.Store, rank: int, size: int, device: torch.device) -> None:
        self._device = device
        self._gloo: Any = dist.ProcessGroupGloo(dist.PrefixStore("gloo", store), rank, size, TIMEOUT)

    def send(self, weights: Iterable[NamedTensor], bucket_bytes: int) -> None:
        for bucket in buckets(weights, bucket_bytes):
            self._send_bucket(bucket)
        # A colocated sampler takes this memory as soon as the stream ends.
        bucket = []
        torch.cuda.empty_cache()
        self._tell(None)

    def receive(self) -> Iterator[NamedTensor]:
        while (contents := self._hear()) is not None:
            yield from _views(self._get(contents), contents)

    def _send_bucket(self, bucket: list[NamedTensor]) -> None:
        contents = [(name, tensor.dtype, tuple(tensor.shape)) for name, tensor in bucket]
        flat = self._buffer(contents)
        for (_, view), (_, tensor) in zip(_views(flat, contents), bucket, strict=True):
            view.copy_(tensor.detach())
        self._tell(contents)
        self._put(flat)

    def _buffer(self, contents: Contents) -> Tensor:
        size = sum(_room(dtype, shape) for _, dtype, shape in contents)
        return torch.empty(size, dtype=torch.uint8, device=self._device)

    def _tell(self, message: object) -> None:
        # This pickler turns a tensor into a handle on its memory.
        data = torch.frombuffer(bytearray(ForkingPickler.dumps(message)), dtype=torch.uint8)
        self._gloo.broadcast(torch.tensor([len(data)]), 0).wait()
        self._gloo.broadcast(data, 0).wait()

    def _hear(self) -> Any:
        size = torch.tensor([0])
        self._gloo.broadcast(size, 0).wait()
        data = torch.empty(int(size), dtype=torch.uint8)
        self._gloo.broadcast(data, 0).wait()
        return _Unpickler(io.BytesIO(data.numpy().data)).load()

    def _put(self, flat: Tensor) -> None:
        raise NotImplementedError

    def _get(self, contents: Contents) -> Tensor:
        raise NotImplementedError


class Broadcast(Transport):
    """From one trainer to every sampler: over NCCL between GPUs, and gloo on CPU."""

    def __init__(self, store: dist.Store, rank: int, size: int, device: torch.device) -> None:
        super().__init__(store, rank, size, device)
        self._group = self._gloo
        if device.type == "cuda":
            options = dist.ProcessGroupNCCL.Options()
            self._group = dist.ProcessGroupNCCL(dist.PrefixStore("nccl", store), rank, size, options)

    def _put(self, flat: Tensor) -> None:
        self._group.broadcast(flat, 0).wait()

    def _get(self, contents: Contents) -> Tensor:
        flat = self._buffer(contents)
        self._group.broadcast(flat, 0).wait()
        return flat


class Ipc(Transport):
    """From a trainer to the sampler on the same GPU, which NCCL cannot join, by CUDA IPC."""

    def _put(self, flat: Tensor) -> None:
        self._tell(flat)
        self._gloo.barrier().wait()

    def _get(self, contents: Contents) -> Tensor:
        # Opening the handle waits for the trainer's writes. vLLM keeps tensors until their layer is whole.
        flat = self._hear().clone()
        if flat.is_cuda:
            torch.cuda.synchronize()
        self._gloo.barrier().wait()
        return flat
