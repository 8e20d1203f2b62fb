from functools import cache

import pytest
import torch
from tiny import FAMILIES, WIDE

from rl_engine.random_model import write_random_model


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """From a family's name to the folder of a tiny random model. Do not change that folder."""

    @cache
    def folder(family):
        path = tmp_path_factory.mktemp(family)
        write_random_model((FAMILIES | WIDE)[family], path)
        return path

    return folder


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
