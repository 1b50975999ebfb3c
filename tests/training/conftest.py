import pytest
from runs import temporary_registries


@pytest.fixture(autouse=True)
def registries():
    with temporary_registries():
        yield
