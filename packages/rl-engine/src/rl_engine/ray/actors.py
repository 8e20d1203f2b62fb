"""The worker processes. Torch is imported only once their environment is set."""

import gc
import os
import queue
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import psutil
import ray

from rl_engine.config import Config
from rl_engine.ray.cluster import LOOPBACK
from rl_engine.ray.placement import Seat
from rl_engine.types import Group, Metrics, Request

# Threads beside the one that takes calls in order: one to answer pings, one to wait for finished groups.
THREADS = {"ping": 1, "collect": 1}
# Ranks of a replica must agree on when to take a command, which is too slow to do at every token.
STEPS_PER_AGREEMENT = 8


def _set_environment(seat: Seat) -> None:
    os.environ.update(OMP_NUM_THREADS=str(seat.threads), MKL_NUM_THREADS=str(seat.threads))
    address = ray.util.get_node_ip_address()
    interface = next(
        (name for name, entries in psutil.net_if_addrs().items() if address in [e.address for e in entries]),
        None,
    )
    os.environ["VLLM_HOST_IP"] = address
    if interface and address == LOOPBACK:
        os.environ.update(GLOO_SOCKET_IFNAME=interface, NCCL_SOCKET_IFNAME=interface)
    elif interface:
        # Gloo would go by the host name, which often resolves to loopback.
        os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)


def _gpu_index() -> int:
    (assigned,) = map(str, ray.get_gpu_ids())
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",").index(assigned) if visible else int(assigned)


class Actor:
    """The driver reaches every step below through `call`."""

    _config: Config
    _backend: Any

    def ping(self) -> None:
        """Answering is the sign of life."""

    def locate(self) -> tuple[str, int]:
        return ray.util.get_node_ip_address(), os.getpid()

    def sees(self, file: Path) -> bool:
        return file.exists()

    def call(self, method: str, *args: Any) -> Any:
        return getattr(self, method)(*args)

    def enter(self, config: Config, seat: Seat, store: Any, environment: dict[str, str]) -> None:
        """Import the back end, and join the seat's torch.distributed world."""
        os.environ.update(environment)
        _set_environment(seat)
        if seat.world == "trainer" and config.trainer.backend == "megatron":
            # Megatron overlaps traffic with kernels by launch order. CUDA reads this when it starts.
            os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "1")
        # Imports make millions of objects that never die: the collector need not look at them, now or later.
        gc.disable()
        import torch
        import torch.distributed as dist

        from rl_engine import workers
        from rl_engine.ray.rendezvous import TIMEOUT, open_store

        self._config, self._seat = config, seat
        self._device = torch.device("cuda", _gpu_index()) if seat.gpu else torch.device("cpu")
        torch.set_num_threads(seat.threads)
        if seat.gpu:
            torch.cuda.set_device(self._device)
        else:
            torch.compiler.set_stance("force_eager")
        os.environ.update(
            RANK=str(seat.rank), WORLD_SIZE=str(seat.size), LOCAL_RANK=str(self._device.index or 0)
        )
        self._class = (workers.trainer_class if seat.world == "trainer" else workers.sampler_class)(config)
        gc.freeze()
        gc.enable()
        self._store = open_store(store)
        dist.init_process_group(
            "cpu:gloo,cuda:nccl" if seat.gpu else "gloo",
            store=dist.PrefixStore(seat.world, self._store),
            rank=seat.rank,
            world_size=seat.size,
            timeout=TIMEOUT,
        )

    def build(self) -> None:
        self._backend = self._class(self._config, self._device)

    def connect(self, channel: str, rank: int, size: int) -> None:
        from torch.distributed import PrefixStore

        from rl_engine.ray.transport import Broadcast, Ipc

        kind = Ipc if self._seat.gpu and self._config.cluster.colocated else Broadcast
        self._transport = kind(PrefixStore(channel, self._store), rank, size, self._device)

    def backend(self, method: str, *args: Any) -> Any:
        return getattr(self._backend, method)(*args)

    def device_metrics(self) -> Metrics:
        from rl_engine.workers import device_metrics

        return device_metrics(self._device)


class TrainerActor(Actor):
    def describe(self) -> tuple[Any, int]:
        return self._backend.layout, self._backend.replica

    def compute(self, method: str, answer: bool, batches: Any, options: dict[str, Any]) -> Any:
        result = getattr(self._backend, method)(batches, **options)
        return result if answer else None

    def send_weights(self) -> None:
        self._transport.send(self._backend.weights(), self._config.rollout.bucket_bytes(self._seat.gpu))

    def export(self, folder: Path) -> None:
        from rl_engine.model_files import model_folder, write_model

        write_model(self._backend.weights(), model_folder(self._config.model, weights=False), folder)

    def drain_weights(self) -> None:
        """The stream is collective, so ranks with no use for it must still read it."""
        deque(self._backend.weights(), maxlen=0)


class SamplerActor(Actor):
    """One thread owns the sampler. It decodes whenever it has no command."""

    def __init__(self) -> None:
        self._commands: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = queue.SimpleQueue()
        self._finished: queue.SimpleQueue[list[Group]] = queue.SimpleQueue()
        self._in_flight = 0
        self._asleep = False
        self._failure: Future[Any] = Future()
        threading.Thread(target=self._serve, daemon=True).start()

    def ping(self) -> None:
        """Also how the driver learns that decoding has failed."""
        if self._failure.done():
            self._failure.result()

    def call(self, method: str, *args: Any) -> Any:
        result: Future[Any] = Future()
        self._commands.put((lambda: getattr(self, method)(*args), result))
        # Submissions do not wait, so that several can be taken between two tokens.
        return None if method == "submit" else result.result()

    def collect(self) -> list[Group]:
        """Wait for finished groups."""
        groups = self._finished.get()
        while not self._finished.empty():
            groups += self._finished.get()
        self.ping()
        return groups

    def submit(self, requests: Sequence[Request]) -> None:
        self._backend.submit(requests)
        self._in_flight += len(requests)

    def receive_weights(self, version: int) -> None:
        self._backend.load_weights(self._transport.receive(), version)
        self._asleep = False

    def sleep(self) -> None:
        """Requests in flight, which a run that is told to stop leaves behind, wait for the next weights."""
        self._backend.sleep()
        self._asleep = True

    def read_weights(self) -> None:
        from rl_engine.stored_weights import stored_weights

        self._backend.load_weights(stored_weights(self._config), 0)

    def _serve(self) -> None:
        try:
            while True:
                if self._in_flight and not self._asleep and not self._all_ranks_have_a_command():
                    self._decode()
                    continue
                command, result = self._commands.get()
                try:
                    result.set_result(command())
                except Exception as error:
                    result.set_exception(error)
                    raise
        except Exception as error:
            self._failure.set_exception(error)
            self._finished.put([])

    def _all_ranks_have_a_command(self) -> bool:
        import torch

        ready = torch.tensor(int(not self._commands.empty()))
        if self._seat.size > 1:
            torch.distributed.all_reduce(ready, torch.distributed.ReduceOp.MIN)
        return bool(ready)

    def _decode(self) -> None:
        for _ in range(STEPS_PER_AGREEMENT if self._seat.size > 1 else 1):
            groups = self._backend.step()
            self._in_flight -= len(groups)
            if groups and self._seat.rank == 0:
                self._finished.put(groups)
            if not self._in_flight:
                return
