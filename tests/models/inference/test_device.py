import pytest
import torch

from models.analyser import Analyser
from models.inference import device
from models.registry import lookup
from tests import requirements


@pytest.mark.parametrize("requested_device", [None, "cuda:0"])
def test_a_gpu_that_torch_has_no_kernels_for_falls_back_to_the_cpu(monkeypatch, caplog, requested_device):
    def raise_no_kernel(_device):
        raise torch.AcceleratorError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(device, "_run_probe", raise_no_kernel)

    assert Analyser(lookup.find_bundle(), requested_device).device == torch.device("cpu")
    assert "no kernel image" in caplog.text and "using the CPU" in caplog.text


def test_a_supported_gpu_is_used(caplog):
    gpu = torch.device(requirements.require_gpu())

    assert (device.get_usable_device(gpu), caplog.text) == (gpu, "")
