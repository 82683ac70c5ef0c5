"""Batches of samples, drawn by a process for each core."""

import mmap
from collections.abc import Iterator

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from training.data.case import DataError
from training.samplers.base import Sampler

MAX_PROCESSES = 12
MIN_SLOTS = 16
"""With fewer, too much of each turn is spent waiting for the last process."""


class BatchRingBuffer(Dataset[int | DataError]):
    """A ring of batches in memory that forked processes share. Sending them would cost half as much again."""

    def __init__(self, sampler: Sampler, batch_size: int, seed: int, slot_count: int) -> None:
        self.sampler, self.batch_size, self.seed, self.slot_count = sampler, batch_size, seed, slot_count
        self._arrays = [
            _allocate_shared_array(array, slot_count, batch_size)
            for array in sampler(np.random.default_rng(0))
        ]

    def __getitem__(self, step: int) -> int | DataError:
        """Draws a step's batch, which depends on nothing but the seed and the step."""
        rng = np.random.default_rng([self.seed, step])
        try:
            for index in range(self.batch_size):
                for array, values in zip(self._arrays, self.sampler(rng), strict=True):
                    array[step % self.slot_count, index] = values
        except DataError as error:
            # Raised here, its message would reach the user inside a traceback.
            return error
        return step

    def get_batch(self, step: int | DataError) -> list[Tensor]:
        if isinstance(step, DataError):
            raise step
        return [torch.from_numpy(array[step % self.slot_count]) for array in self._arrays]


def _allocate_shared_array(template: NDArray[np.float32], *counts: int) -> NDArray[np.float32]:
    memory = mmap.mmap(-1, max(1, template.nbytes * int(np.prod(counts))))
    return np.ndarray((*counts, *template.shape), np.float32, memory)


def iterate_batches(
    sampler: Sampler, batch_size: int, seed: int, steps: range, device: torch.device
) -> Iterator[list[Tensor]]:
    """Each is valid until the next is asked for."""
    process_count = min(torch.get_num_threads(), MAX_PROCESSES)
    # The loader keeps each process two batches ahead of the one in use.
    ring = BatchRingBuffer(sampler, batch_size, seed, max(MIN_SLOTS, 3 * process_count))
    # OpenCV's threads do not survive a fork.
    cv2.setNumThreads(0)
    requested_steps = list(steps)
    loader = DataLoader(
        ring,
        None,
        sampler=requested_steps,
        num_workers=process_count,
        persistent_workers=True,
        multiprocessing_context="fork",
    )
    if device.type != "cpu":
        yield from map(ring.get_batch, loader)
        return
    # The network's threads wait for the slowest of them, so it and the drawing take turns at the cores.
    for start in range(0, len(steps), ring.slot_count):
        requested_steps[:] = steps[start : start + ring.slot_count]
        yield from map(ring.get_batch, list(loader))
