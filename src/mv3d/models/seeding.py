"""Each epoch and each network is seeded afresh, so neither depends on what this process did before."""

from zlib import crc32

import numpy as np
import torch


def seed_torch(*parts: int | str) -> None:
    numbers = [crc32(part.encode()) if isinstance(part, str) else part for part in parts]
    torch.manual_seed(int(np.random.SeedSequence(numbers).generate_state(1)[0]))
