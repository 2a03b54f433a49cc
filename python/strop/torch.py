"""The activation store as a torch dataset. Unlike `strop`, this module imports torch."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from . import _arguments
from ._store import Store

__all__ = ["StoreDataset"]


def _tensors(batch: Any) -> Any:
    if isinstance(batch, tuple):
        return tuple(_tensors(part) for part in batch)
    if isinstance(batch, dict):
        return {name: _tensors(values) for name, values in batch.items()}
    if batch.dtype == np.uint16:
        return torch.from_numpy(batch.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(batch)


class StoreDataset(torch.utils.data.IterableDataset):  # type: ignore[misc]
    """`Store.batches` as tensors. Use `DataLoader(dataset, batch_size=None)`: any number of workers gives one order.

    `rank` and `world_size` default to those of torch.distributed. Other options go to `Store.batches`.
    """

    def __init__(
        self,
        store: Store | _arguments.Path,
        name: str | Sequence[str],
        batch_size: int,
        seed: int | None = 0,
        start: int = 0,
        **options: Any,
    ) -> None:
        self.store = store if isinstance(store, Store) else Store(store)
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            options = {"rank": torch.distributed.get_rank(), "world_size": torch.distributed.get_world_size()} | options
        self._options = {"name": name, "batch_size": batch_size, **options}
        self._seed = seed
        self._length = len(self.store.batches(seed=seed, step=1, **self._options))
        # Epoch and first batch. In shared memory, so that persistent workers see a change.
        self._place = torch.zeros(2, dtype=torch.int64).share_memory_()
        self.set_epoch(0, start)

    def set_epoch(self, epoch: int, start: int = 0) -> None:
        """Later passes use `seed + epoch`, and begin at this rank's batch number `start`."""
        self._place[0] = _arguments.integer("epoch", epoch, range(2**63))
        self._place[1] = _arguments.integer("start", start, range(2**63))

    def __len__(self) -> int:
        return max(0, self._length - int(self._place[1]))

    def __iter__(self) -> Iterator[Any]:
        epoch, start = self._place.tolist()
        worker = torch.utils.data.get_worker_info()
        number, workers = (0, 1) if worker is None else (worker.id, worker.num_workers)
        seed = None if self._seed is None else (self._seed + epoch) % 2**64
        return map(_tensors, self.store.batches(seed=seed, start=start + number, step=workers, **self._options))
