import os
import subprocess
import sys

SCRIPT = """
import sys, numpy as np
from mv3d.geometry.readers.ply import _walk
body = np.array([2, 7, 9], sys.argv[1])
print(_walk(body, 1, np.array([[1, 1, 0, 1]]))[1].astype(int).tolist(), len(_walk.stats.cache_hits))
"""


def test_processes_that_compile_one_kernel_for_different_types_at_once_each_get_their_own_back(tmp_path):
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}

    def run_together():
        commands = [[sys.executable, "-c", SCRIPT, dtype] for dtype in ("uint8", "float64")]
        processes = [subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) for command in commands]
        return [process.communicate()[0].strip() for process in processes]

    assert run_together() == ["[7, 9] 0"] * 2
    assert run_together() == ["[7, 9] 1"] * 2
