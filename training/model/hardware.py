import ctypes
import os
import platform
from contextlib import suppress
from functools import cache
from pathlib import Path

import torch

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_OMP_PAUSE_SOFT = 1


def best_device() -> torch.device:
    # With its index, since a new thread starts on the first GPU whatever Accelerate has set.
    if torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("cpu")


def memory_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory)
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def best_dtype() -> torch.dtype:
    # Without native support, bf16 is several times slower than fp32.
    if torch.cuda.is_available():
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = has_native_bf16()
    return torch.bfloat16 if native else torch.float32


@cache
def has_native_bf16() -> bool:
    """Whether the CPU has it, whatever any GPU has."""
    return "avx512_bf16" in _cpu_field("flags").split()


def describe_hardware() -> str:
    if torch.cuda.is_available():
        return f"{torch.cuda.get_device_name()}, {best_dtype()}"
    processor = _cpu_field("model name") or platform.machine()
    features = torch.backends.cpu.get_cpu_capability()
    return f"{processor} ({features}), threads: {torch.get_num_threads()}, {best_dtype()}"


def keep_freed_memory() -> None:
    """Stop glibc from returning each large tensor to the kernel, only to fault it in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)


def dismiss_helper_threads() -> None:
    """End this thread's OpenMP helpers. Its next operation starts new ones.

    Each thread that uses torch keeps its own. Once they outnumber the cores, GNU OpenMP sends all
    of them to sleep between operations, and waking them costs a fifth of a rollout's time.
    """
    if platform.system() == "Linux":
        with suppress(AttributeError):
            _torch_libraries().omp_pause_resource_all(_OMP_PAUSE_SOFT)


@cache
def _torch_libraries() -> ctypes.CDLL:
    return ctypes.CDLL(torch._C.__file__)


def _cpu_field(name: str) -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith(name):
                return line.partition(":")[2].strip()
    return ""
