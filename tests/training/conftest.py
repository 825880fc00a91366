import pytest


@pytest.fixture(scope="module")
def full_precision():
    """Comparisons are tight only in fp32, whatever this machine prefers."""
    import torch

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("training.backbone.best_dtype", lambda: torch.float32)
        patch.setattr("training.backbone.best_device", lambda: torch.device("cpu"))
        yield
