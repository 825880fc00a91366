"""R's random numbers, so that a reviewer's R draws what we draw."""

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import NDArray

Uniforms = Callable[[int], NDArray[np.float64]]


def runif_after_set_seed(seed: int) -> Uniforms:
    """Return R's `runif`, as it stands after `set.seed(seed)`."""
    twister, key = np.random.MT19937(0), _scrambled(seed)
    twister.state = {"bit_generator": "MT19937", "state": {"key": key, "pos": 624}}
    return lambda count: np.maximum(twister.random_raw(count), 0.5) / 2**32


@cache
def _scrambled(seed: int) -> NDArray[np.uint32]:
    words = [seed]
    for _ in range(50 + 625):
        words.append((69069 * words[-1] + 1) % 2**32)
    return np.array(words[-624:], dtype=np.uint32)
