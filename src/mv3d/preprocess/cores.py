"""How many cores this job may use."""

import os

import loky


def allowed_cores() -> int:
    """Follows CPU affinity, a container's quota, and SLURM's allocation where it is not enforced."""
    return min(loky.cpu_count(), int(os.environ.get("SLURM_CPUS_PER_TASK") or loky.cpu_count()))
