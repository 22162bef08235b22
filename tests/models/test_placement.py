import pytest
import torch
from accelerate.utils import check_device_map

from mcqa_core.errors import UserError
from precompute.cli.checking.random_models import create_config
from precompute.models.families import FAMILIES
from precompute.models.placement import GB, Footprint, assign_devices
from precompute.models.skeleton import create_skeleton
from tests import tiny


@pytest.fixture(scope="module")
def llama_70b():
    config = create_config("70B")
    return {
        name: Footprint.estimate(config, name, torch.bfloat16) for name in ("4bit", "8bit", "bf16")
    }


def test_the_footprint_counts_every_parameter(llama_70b):
    assert llama_70b["bf16"].weight_bytes == 2 * 70_553_706_496  # Llama 3.1 70B's published count


def test_the_70b_goes_on_one_48_gb_gpu_in_4_bit(llama_70b):
    assert assign_devices(llama_70b["4bit"], {"cuda:0": 20 * GB, "cuda:1": 47 * GB}) == {
        "": "cuda:1"
    }


def test_a_larger_model_takes_the_fewest_gpus_and_never_the_cpu(llama_70b):
    device_map = assign_devices(
        llama_70b["8bit"], {"cuda:0": 10 * GB, "cuda:1": 47 * GB, "cuda:2": 46 * GB}
    )
    layers = [device_map[f"model.layers.{layer}"] for layer in range(80)]
    assert layers == sorted(layers)
    assert set(device_map.values()) == {"cuda:1", "cuda:2"}


def test_a_model_that_does_not_fit_is_refused(llama_70b):
    with pytest.raises(UserError, match=r"needs 143.3 GB, and cuda:0 has 80.0 GB"):
        assign_devices(llama_70b["bf16"], {"cuda:0": 80 * GB})


def test_a_split_balances_the_headroom(llama_70b):
    footprint, free = llama_70b["8bit"], {"cuda:0": 47 * GB, "cuda:1": 47 * GB}
    device_map = assign_devices(footprint, free)
    free["cuda:0"] -= footprint.weight_bytes - sum(footprint.layer_bytes.values())
    for path, size in footprint.layer_bytes.items():
        free[device_map[path]] -= size
    assert min(free.values()) > 10 * GB and abs(free["cuda:0"] - free["cuda:1"]) < GB


@pytest.mark.parametrize("family", FAMILIES)
def test_a_split_gives_every_weight_and_buffer_a_device(family):
    config = tiny.random_model(family).config
    model, footprint = create_skeleton(config), Footprint.estimate(config, "fp32", torch.float32)
    device_map = assign_devices(
        footprint, dict.fromkeys(["cuda:0", "cuda:1"], footprint.total_bytes - 1)
    )
    check_device_map(model, device_map)
    assert all(name.startswith(tuple(device_map)) for name, _ in model.named_buffers())
    assert set(device_map.values()) == {"cuda:0", "cuda:1"}
    assert footprint.weight_bytes == 4 * model.num_parameters()
