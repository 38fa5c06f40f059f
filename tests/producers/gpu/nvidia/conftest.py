from contextlib import ExitStack

import pytest

from tests.support.nvidia_node import Node


@pytest.fixture
def root(tmp_path):
    return tmp_path / "root"


@pytest.fixture
def start(nvml, root):
    """Starts a node that has the stand-in's GPUs."""
    with ExitStack() as stack:
        yield lambda *arguments, **settings: stack.enter_context(Node(root, *arguments, **settings))
