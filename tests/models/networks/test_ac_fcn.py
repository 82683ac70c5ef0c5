import pytest
import torch

from models.networks.ac_fcn import ACFCN, perturb_maps


@pytest.fixture(params=[{"widths": [8] * 5, "fold": 2}, {"widths": [8] * 4, "encoder": "resnet18"}])
def network(request):
    torch.manual_seed(0)
    return ACFCN(2, 1, scores=8, **request.param)


@pytest.mark.parametrize("fold", [1, 2, 4])
def test_maps_have_the_size_of_the_input(fold):
    maps, classes = ACFCN(2, 3, widths=[8] * 5, scores=8, fold=fold).eval()(torch.zeros(1, 1, 40, 72))
    assert (maps.shape, classes.shape) == ((1, 2, 40, 72), (1, 3))


def test_each_level_reads_the_map_of_the_one_before(network):
    contexts = []
    for level in network.levels:
        level.register_forward_pre_hook(lambda _, inputs: contexts.append(inputs[1]))
    outputs, _ = network.eval().run_cascade(torch.randn(1, 1, 32, 32), 3)
    assert (contexts[0] == 0.5).all()
    assert all(torch.equal(contexts[level + 1], outputs[level][0].sigmoid()) for level in (0, 1))


def test_training_one_level_does_not_change_the_others(network):
    initial_state = {name: value.clone() for name, value in network.state_dict().items()}
    network.training_level = 1
    network.train()(torch.randn(4, 1, 32, 32))[0].sum().backward()
    changed_names = {
        name for name, value in network.state_dict().items() if not torch.equal(value, initial_state[name])
    }
    changed_names |= {name for name, weight in network.named_parameters() if weight.grad is not None}
    assert {tuple(name.split(".")[:2]) for name in changed_names} == {("levels", "1")}


@pytest.mark.parametrize("training_level", [0, None])
def test_a_shared_encoder_is_trained_with_level_0_or_with_all_levels(training_level):
    network = ACFCN(1, 0, widths=[8] * 4, scores=8, encoder="resnet18")
    network.training_level = training_level
    network.train()(torch.randn(2, 1, 32, 32))[0].sum().backward()
    assert all(weight.grad is not None for weight in network.encoder.parameters())


def test_later_levels_start_with_the_output_of_level_0(network):
    image = torch.randn(1, 1, 32, 32)
    expected = network.eval().run_cascade(image, 1)[0][0][0]
    network.copy_to_later_levels(0)
    assert torch.allclose(network(image)[0], expected, atol=1e-6)


def test_perturbed_maps_are_often_wrong_but_mostly_still_informative():
    torch.manual_seed(0)
    maps = torch.zeros(200, 1, 32, 32)
    maps[::2, :, 8:24, 8:24] = 1
    errors = (perturb_maps(maps) - maps).abs().mean((1, 2, 3))
    assert 0.01 < errors.median() < 0.15
    assert (errors > 0.4).float().mean() > 0.05
