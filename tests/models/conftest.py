import pytest
import torch

from precompute.models import loading
from precompute.models.checkpoint import Checkpoint
from precompute.models.quantizing import import_bitsandbytes

import_bitsandbytes()  # before a test imports PEFT


@pytest.fixture
def load_model():
    """Load a directory, Hub id or checkpoint as a run does."""

    def load(source, precision="fp32", dtype=torch.float32):
        if not isinstance(source, Checkpoint):
            source = Checkpoint.find(str(source))
        return loading.load_model(source, source.resolve_precision(precision), dtype, {"": "cpu"})

    return load
