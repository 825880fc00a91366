"""What vLLM must be told about an adapter, read without torch."""

import json
from pathlib import Path

from study.documents import read_json
from study.errors import UserError
from study.runs.weights import ADAPTER_FILES

CONFIG_FILE, WEIGHTS_FILE = ADAPTER_FILES


def adapter_rank(folder: Path) -> int:
    config = read_json(folder / CONFIG_FILE)
    try:
        return max(map(int, [config["r"], *(config.get("rank_pattern") or {}).values()]))
    except (KeyError, TypeError, ValueError, AttributeError):
        raise UserError(f"{folder / CONFIG_FILE} gives no rank. Use a LoRA adapter.") from None


def changes_nothing(folder: Path) -> bool:
    """Whether the adapter is still the zeros that a run without a warm start begins with."""
    try:
        with (folder / WEIGHTS_FILE).open("rb") as file:
            # A safetensors file is a header's length, that header, and the tensors' bytes.
            length = int.from_bytes(file.read(8), "little")
            for name, tensor in json.loads(file.read(length)).items():
                if name != "__metadata__" and ".lora_A." not in name:
                    start, stop = tensor["data_offsets"]
                    file.seek(8 + length + start)
                    if file.read(stop - start).strip(b"\0"):
                        return False
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError, MemoryError):
        raise UserError(
            f"{folder / WEIGHTS_FILE} is damaged. Restore it from the original run."
        ) from None
    return True
