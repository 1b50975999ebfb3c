"""mv3d on the oldest releases that pyproject.toml allows, laid over this environment.

torch and torchvision stay as they are installed, because another pair is several gigabytes. So do the extras.
"""

import os
import subprocess
import sys
import tomllib
from importlib.metadata import distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

ROOT = Path(__file__).parent.parent
TOO_LARGE = ("torch", "torchvision")
NEED_TORCH = ("timm",)
TESTS = [
    "tests/cli/test_commands.py",
    "tests/test_released.py",
    "tests/geometry/test_readers.py",
    "tests/geometry/test_scene_readers.py",
    "tests/datasets/test_label_sheets.py",
    "tests/datasets/test_import_images.py",
    "tests/render/test_images.py",
    "tests/training/test_training.py::test_a_run_learns_and_its_folder_says_how_it_was_made",
    "tests/training/test_recipes.py::test_the_printed_default_has_the_transformers_gentler_start",
    "tests/models/test_every_model.py::test_pretrained_weights_load_from_a_folder_and_see_gray_as_normalised_rgb",
]
"""Between them, they use every dependency."""


def lower_bounds():
    required = map(Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    return {one.name: next((x.version for x in one.specifier if x.operator == ">="), None) for one in required}


def test_every_dependency_has_a_lower_bound():
    assert [name for name, version in lower_bounds().items() if not version] == []


@pytest.mark.slow
def test_the_commands_work_at_the_lower_bounds(tmp_path):
    bounds, site = {name: x for name, x in lower_bounds().items() if name not in TOO_LARGE}, tmp_path / "site"
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--only-binary=:all:", "--target", site]
    for options, names in (([], bounds.keys() - NEED_TORCH), (["--no-deps"], NEED_TORCH)):
        subprocess.run([*pip, *options, *(f"{name}=={bounds[name]}" for name in names)], check=True)
    for name, version in bounds.items():
        assert [Version(found.version) for found in distributions(name=name, path=[str(site)])] == [Version(version)]

    environment = {"PYTHONPATH": str(site), "NUMBA_CACHE_DIR": str(tmp_path / "kernels")}
    options = ["-q", "-m", "not slow", "-p", "no:cacheprovider", "--basetemp", tmp_path / "work"]
    subprocess.run(
        [sys.executable, "-m", "pytest", *options, *TESTS], cwd=ROOT, env=os.environ | environment, check=True
    )
