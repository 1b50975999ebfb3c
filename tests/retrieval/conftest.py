from functools import partial

import pytest

from mv3d.preprocess.pool import Pool
from mv3d.preprocess.preprocessor import Preprocessor


@pytest.fixture
def in_this_process(monkeypatch):
    """Starting workers would take most of a test's time."""
    monkeypatch.setattr(Pool, "_start", lambda self: (None, ""))
    monkeypatch.setattr(Pool, "close", lambda self: None)
    monkeypatch.setattr(Pool, "map", lambda self, work, files, *_: map(partial(work, Preprocessor(self.job)), files))
