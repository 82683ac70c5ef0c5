"""Device selection and hardware capabilities."""

import ctypes
import logging
import platform

import torch

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3

log = logging.getLogger(__name__)


def get_default_device() -> torch.device:
    return get_usable_device(torch.device("cuda" if torch.cuda.is_available() else "cpu"))


def get_usable_device(device: torch.device) -> torch.device:
    """Return `device`, or the CPU if it is a CUDA card for which this build of torch has no kernels."""
    if device.type != "cuda" or not torch.cuda.is_available():
        return device
    try:
        _run_probe(device)
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        log.warning("torch %s cannot run on %s (%s); using the CPU", torch.__version__, device, cause)
        return torch.device("cpu")
    return device


def _run_probe(device: torch.device) -> None:
    """Launch a kernel on `device`: `torch.cuda.is_available` is true even for an unsupported card."""
    pixels = torch.ones(1, 1, 8, 8, device=device)
    torch.nn.functional.conv2d(pixels, pixels).item()


def has_bfloat16(device: torch.device) -> bool:
    """Return whether `device` has native bfloat16. Emulated bfloat16 is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu.get_capabilities().get("avx512_bf16", False)


def set_malloc_trim_threshold(megabytes: int) -> None:
    """Make glibc keep up to `megabytes` of freed memory, which avoids page faults in every forward pass."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(M_TRIM_THRESHOLD, megabytes << 20)
