"""A forward pass captured as a CUDA graph, which removes the launch overhead of its small kernels."""

import threading
from collections.abc import Callable

import torch
from torch import Tensor

ForwardPass = Callable[[Tensor], tuple[Tensor, ...]]


class CudaGraphRunner:
    """Runs every batch at the captured size, so that an image's output is independent of its batch.

    The constructor allocates all GPU memory. The caller must keep the network's weights alive.
    """

    @torch.inference_mode()
    def __init__(self, forward: ForwardPass, shape: tuple[int, ...], device: torch.device) -> None:
        self._lock, self._stream = threading.Lock(), torch.cuda.Stream(device)
        self._stream.wait_stream(torch.cuda.current_stream(device))
        with torch.cuda.device(device), torch.cuda.stream(self._stream):
            self._images = torch.zeros(shape, device=device)
            forward(self._images)
            # torch 2.16 allocates cuBLAS workspaces per operation by default, so graphs never share one.
            self._graph = torch.cuda.CUDAGraph()
            # "relaxed", because the garbage collector may free an older graph during the capture.
            with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="relaxed"):
                self._outputs = forward(self._images)

    @torch.inference_mode()
    def __call__(self, images: Tensor) -> tuple[Tensor, ...]:
        """Run `images`, a CPU tensor, and return the outputs as CPU tensors."""
        pinned_images, completion_event = images.pin_memory(), torch.cuda.Event()
        with self._lock, torch.cuda.stream(self._stream):
            self._images[: len(images)].copy_(pinned_images, non_blocking=True)
            self._graph.replay()
            outputs = tuple(output[: len(images)].to("cpu", non_blocking=True) for output in self._outputs)
            completion_event.record(self._stream)
        completion_event.synchronize()
        return outputs
