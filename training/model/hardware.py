import ctypes
import os
import platform
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import torch

from study.common.errors import UserError

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_OMP_PAUSE_SOFT = 1
# Only torch's own GPU allocator raises an error with a type of its own.
_ALLOCATION_FAILED = re.compile("can't allocate memory|CUDA error: out of memory|_ALLOC_FAILED")
_BUILDS = "https://pytorch.org/get-started/locally/"


def uses_gpu() -> bool:
    return torch.cuda.is_available() and _has_kernels()


def gpu_warning() -> str | None:
    """Say why this machine's NVIDIA GPU is not used, and how to put that right."""
    if uses_gpu() or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    ours = f"torch {torch.__version__}"
    if torch.cuda.is_available():
        name, (major, minor) = torch.cuda.get_device_name(), torch.cuda.get_device_capability()
        return (
            f"The GPU ({name}) is not used: {ours} has no code for its compute capability, "
            f"{major}.{minor}. Install a build that has, from {_BUILDS}"
        )
    if not (name := _gpu_name()):
        return None
    if not torch.version.cuda:
        return (
            f"The GPU ({name}) is not used: {ours} is built without CUDA. Run `pip uninstall "
            f"torch`, and install a CUDA build from {_BUILDS}"
        )
    cause = "CUDA did not start"
    try:
        # Unlike `is_available`, this says why.
        torch.cuda.init()
    except RuntimeError as error:
        cause = re.split(r"\.\s|\n", str(error))[0]
    remedy = (
        f"Update the driver to one for CUDA {torch.version.cuda}, or install a build of torch "
        f"for an older CUDA from {_BUILDS}"
        if "too old" in cause
        else "Check CUDA_VISIBLE_DEVICES, and that `nvidia-smi` shows no error."
    )
    return f"The GPU ({name}) is not used: {cause}. {remedy}"


@contextmanager
def if_out_of_memory(doing: str, remedy: str) -> Iterator[None]:
    """Turn a failed allocation into an error that the user can act on."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        typed = isinstance(error, MemoryError | torch.OutOfMemoryError)
        if not (typed or _ALLOCATION_FAILED.search(str(error))):
            raise
        where = "The GPU" if "CUDA" in str(error) else "This machine"
        raise UserError(f"{where} ran out of memory while {doing}. {remedy}") from None


def best_device() -> torch.device:
    # With its index, since a new thread starts on the first GPU whatever Accelerate has set.
    if uses_gpu():
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("cpu")


def memory_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory)
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def best_dtype() -> torch.dtype:
    # Without native support, bf16 is several times slower than fp32.
    if uses_gpu():
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = has_native_bf16()
    return torch.bfloat16 if native else torch.float32


@cache
def has_native_bf16() -> bool:
    """Whether the CPU has it, whatever any GPU has."""
    return "avx512_bf16" in _cpu_field("flags").split()


def describe_hardware() -> str:
    if uses_gpu():
        return f"{torch.cuda.get_device_name()}, {best_dtype()}"
    processor = _cpu_field("model name") or platform.machine()
    features = torch.backends.cpu.get_cpu_capability()
    return f"{processor} ({features}), threads: {torch.get_num_threads()}, {best_dtype()}"


def keep_freed_memory() -> None:
    """Stop glibc from returning each large tensor to the kernel, only to fault it in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)
        libc.mallopt(_M_MMAP_MAX, 0)
        # The sampler's thread would have an arena of its own, which ignores both.
        libc.mallopt(_M_ARENA_MAX, 1)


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


def _has_kernels() -> bool:
    """Machine code suits later GPUs of its own generation, and PTX (`compute_`) all later ones."""
    # A build for AMD's GPUs lists neither kind.
    if not (built := re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))):
        return True
    own = torch.cuda.get_device_capability()
    return any(
        (int(major), int(minor)) <= own and (kind == "compute" or int(major) == own[0])
        for kind, major, minor in built
    )


def _gpu_name() -> str:
    """Ask the driver's own tool, which sees a GPU that torch can't."""
    with suppress(OSError, subprocess.SubprocessError):
        command = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
        listed = subprocess.run(command, capture_output=True, text=True, check=True, timeout=10)
        return listed.stdout.partition("\n")[0].strip()
    return ""


def _cpu_field(name: str) -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith(name):
                return line.partition(":")[2].strip()
    return ""
