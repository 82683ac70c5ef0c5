"""The networks on a GPU, beside plain float32 on the CPU."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from models.imaging import crops
from models.inference.cuda_graph import CudaGraphRunner
from models.inference.runner import BATCH_SIZE, NetworkRunner
from models.registry import lookup
from tests import requirements
from training.simulator import simulate_fetal_head

NETWORKS = [(bundle, role) for bundle in lookup.list_bundles() for role in bundle.manifest.networks]


@pytest.fixture(scope="module")
def gpu():
    return torch.device(requirements.require_gpu())


@pytest.fixture(scope="module")
def images():
    return [simulate_fetal_head(seed).pixels for seed in range(BATCH_SIZE + 3)]


def predict_maps(runner, images):
    crop_pixels = [
        crops.build_full_crop(pixels.shape, runner.config.size).crop_image(pixels) for pixels in images
    ]
    return np.array([[*prediction.maps.values()] for prediction in runner(crop_pixels)])


@pytest.mark.parametrize(
    ("bundle", "role"), NETWORKS, ids=[f"{bundle.manifest.name}-{role}" for bundle, role in NETWORKS]
)
def test_each_shipped_network_agrees_with_the_cpu(gpu, images, bundle, role):
    gpu_runner = NetworkRunner(bundle, role, gpu, full_precision=False)
    cpu_runner = NetworkRunner(bundle, role, torch.device("cpu"), full_precision=True)
    np.testing.assert_allclose(predict_maps(gpu_runner, images), predict_maps(cpu_runner, images), atol=0.03)


def test_a_prediction_is_the_same_in_any_batch_and_from_any_thread(gpu, images):
    runner = NetworkRunner(lookup.find_bundle(), "finder", gpu, full_precision=False)
    batched_maps = predict_maps(runner, images)
    with ThreadPoolExecutor(4) as pool:
        single_image_maps = list(pool.map(lambda pixels: predict_maps(runner, [pixels])[0], images * 20))
    np.testing.assert_array_equal(single_image_maps, np.concatenate([batched_maps] * 20))


def test_a_network_outlives_others_that_had_its_stream(gpu, images):
    # torch assigns streams round-robin from a pool of 32.
    runners = [NetworkRunner(lookup.find_bundle(), "finder", gpu, full_precision=False) for _ in range(34)]
    remaining_runner, expected_maps = runners[-1], predict_maps(runners[-1], images)

    def free_runners(images):
        if torch.cuda.is_current_stream_capturing():
            runners.clear()
        return (images + 1,)

    assert CudaGraphRunner(free_runners, (1,), gpu)(torch.ones(1))[0].item() == 2
    torch.cuda.empty_cache()
    np.testing.assert_array_equal(predict_maps(remaining_runner, images), expected_maps)


def test_the_batch_size_is_reduced_when_gpu_memory_is_low(gpu, images):
    bundle = lookup.find_bundle()
    large_networks = {"finder": bundle.manifest.networks["finder"].model_copy(update={"size": (3072, 2560)})}
    bundle = lookup.Bundle(bundle.path, bundle.manifest.model_copy(update={"networks": large_networks}))
    expected = predict_maps(NetworkRunner(bundle, "finder", gpu, full_precision=False), images[:3])
    gc.collect()
    torch.cuda.empty_cache()
    limit_bytes = torch.cuda.memory_reserved() + (700 << 20)
    torch.cuda.set_per_process_memory_fraction(limit_bytes / torch.cuda.mem_get_info()[1])
    try:
        runner = NetworkRunner(bundle, "finder", gpu, full_precision=False)
        assert runner.batch_size < BATCH_SIZE
        np.testing.assert_allclose(predict_maps(runner, images[:3]), expected, atol=0.03)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
