import pytest
import torch

from learners.angiography.unet.network import UNet
from learners.angiography.unet.pruning import prune_channels
from learners.inference.weights import load_weights, save_weights


@pytest.fixture
def images():
    torch.manual_seed(0)
    return torch.randn(4, 1, 64, 64)


def build_calibrated_network(images):
    """Return a network whose batch-norm statistics are those of `images`."""
    network = UNet(drop_path_rate=0)
    torch.optim.swa_utils.update_bn([images], network)
    return network.eval()


@torch.no_grad()
def test_prune_channels_drops_constant_channels_and_preserves_the_output(images):
    network = build_calibrated_network(images)
    block = network.encoder.blocks[3][0]
    block.bn2.weight[80:], block.bn2.bias[80:] = 0, 1
    before = network(images).maps
    prune_channels(block, network.encoder(images)[2], 1e-6)
    assert block.conv_dw.groups == 80
    assert torch.allclose(network(images).maps, before, atol=1e-3)


@torch.no_grad()
def test_load_weights_accepts_pruned_and_unpruned_weights(images, tmp_path):
    network, sizes = build_calibrated_network(images), []
    for lost_fraction in (0, 0.3):
        if lost_fraction:
            prune_channels(network, images, lost_fraction)
        save_weights(network, tmp_path)
        loaded = load_weights(UNet(), tmp_path).eval()
        assert torch.equal(loaded(images).maps, load_weights(network, tmp_path)(images).maps)
        sizes.append(sum(weight.numel() for weight in loaded.parameters()))
    assert sizes[1] < 0.8 * sizes[0]
