"""No GPU is at hand, so torch's and the driver's answers about one are played."""

import pytest
import torch

from study.common.errors import UserError
from training.model import hardware
from training.model.backbone import Backbone

# The opening of torch's own message, in c10/cuda/CUDAFunctions.cpp.
OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 12020). Please update"


@pytest.fixture
def machine(monkeypatch, tmp_path):
    def with_gpu(*, cuda="13.0", failure=None, capability=(9, 0), built="sm_80 sm_90a"):
        def init():
            raise RuntimeError(failure)

        (tool := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho Card; echo Second")
        tool.chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path))
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(torch.version, "cuda", cuda)
        for name, answer in {
            "init": init,
            "is_available": lambda: bool(cuda and not failure),
            "get_arch_list": built.split,
            "get_device_capability": lambda: capability,
            "get_device_name": lambda: "Card",
        }.items():
            monkeypatch.setattr(torch.cuda, name, answer)

    return with_gpu


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"cuda": None}, "built without CUDA. Run `pip uninstall torch`"),
        ({"failure": OLD_DRIVER}, "version 12020). Update the driver to one for CUDA 13.0"),
        ({"failure": "No CUDA GPUs are available"}, "available. Check CUDA_VISIBLE_DEVICES"),
        ({"capability": (7, 0), "built": "sm_80 compute_80"}, "compute capability, 7.0. Install"),
        ({"capability": (12, 0)}, "compute capability, 12.0. Install"),
    ],
)
def test_an_unusable_gpu_is_named_with_a_remedy_and_the_cpu_is_used(machine, fault, words):
    machine(**fault)

    assert hardware.gpu_warning().startswith("The GPU (Card) is not used: ")
    assert words in hardware.gpu_warning()
    assert hardware.best_device() == torch.device("cpu")
    assert "Card" not in hardware.describe_hardware()


@pytest.mark.parametrize(
    ("capability", "built"),
    [((8, 9), "sm_80"), ((9, 0), "sm_90a"), ((12, 1), "sm_100 compute_100"), ((9, 4), "gfx942")],
)
def test_a_gpu_that_torch_has_code_for_is_used(machine, capability, built):
    machine(capability=capability, built=built)

    assert (hardware.uses_gpu(), hardware.gpu_warning()) == (True, None)


@pytest.mark.parametrize(("name", "value"), [("CUDA_VISIBLE_DEVICES", ""), ("PATH", "/nowhere")])
def test_a_gpu_that_is_hidden_or_absent_raises_no_warning(machine, monkeypatch, name, value):
    machine(cuda=None)
    monkeypatch.setenv(name, value)

    assert hardware.gpu_warning() is None


@pytest.mark.parametrize(
    ("error", "raised", "words"),
    [
        (torch.OutOfMemoryError("CUDA out of memory."), UserError, "The GPU ran out .* Do less"),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED"), UserError, "The GPU ran out"),
        (RuntimeError("CUDA error: device-side assert"), RuntimeError, "device-side"),
    ],
)
def test_only_a_failed_allocation_is_called_out_of_memory(error, raised, words):
    with pytest.raises(raised, match=words), hardware.if_out_of_memory("testing", "Do less."):
        raise error


def test_loading_a_model_turns_off_cudnns_attention(toy_home):
    torch.backends.cuda.enable_cudnn_sdp(True)

    Backbone.load(str(toy_home / "toy-model"))

    assert not torch.backends.cuda.cudnn_sdp_enabled()
