import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

from fer_jax.errors import InputError
from fer_jax.features.sift import centres, dense_sift


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def plain_sift(image, step, size):
    """Each descriptor by itself, in float64, as one weighted sum over the pixels that it covers."""
    dy, dx = np.gradient(image.astype(float))
    apart = (np.arctan2(dy, dx)[..., None] / (np.pi / 4) - np.arange(8) + 4) % 8 - 4
    energy = np.hypot(dy, dx)[..., None] * np.maximum(1 - np.abs(apart), 0)
    energy = np.pad(energy, [(size, size), (size, size), (0, 0)], "edge")

    pixels = np.arange(-size, 4 * size + 1)
    triangles = np.maximum(1 - np.abs(pixels / size - np.arange(4)[:, None]), 0)
    gaussian = np.exp(-((pixels - 1.5 * size) ** 2) / (2 * (2 * size) ** 2))
    weights = np.array([triangle * gaussian[triangle > 0].mean() for triangle in triangles])

    def descriptor(y, x):
        patch = energy[y : y + len(pixels), x : x + len(pixels)]
        values = np.einsum("ay,bx,yxt->abt", weights, weights, patch).ravel()
        values = np.minimum(values / np.linalg.norm(values), 0.2)
        return np.minimum(512 * values / np.linalg.norm(values), 255)

    rows, columns = (range(0, side - 3 * size, step) for side in image.shape)
    return np.array([[descriptor(y, x) for x in columns] for y in rows])


@given(st.integers(1, 3), st.integers(1, 4), st.integers(1, 6), st.integers(1, 6), st.integers(0, 99))
def test_matches_a_plain_reference(step, size, more_rows, more_columns, seed):
    images = noise(2, 3 * size + more_rows, 3 * size + more_columns, 1, seed=seed)
    expected = np.array([plain_sift(image[..., 0], step, size) for image in images])
    np.testing.assert_allclose(dense_sift(images, step, size), expected, atol=0.501)  # rounding to bytes


@pytest.mark.parametrize(("step", "size"), [(1, 3), (2, 4), (3, 2)])
def test_matches_vlfeat(step, size):
    vlfeat = pytest.importorskip("benchmarks.vlfeat")
    images = ndimage.gaussian_filter(noise(3, 48, 37, 1), (0, 1, 1, 0))
    ours = dense_sift(images, step, size).reshape(3, -1, 128)
    difference = np.abs(ours - np.minimum(vlfeat.dense_sift(images[..., 0], step, size), 255))
    # VLFeat approximates the angle, to 0.006 radians.
    assert difference.mean() < 0.35
    assert difference.max() < 4


def test_a_ramp_fills_only_the_orientation_of_its_slope():
    downwards = np.broadcast_to(np.arange(0, 120, 10, dtype=np.uint8)[:, None, None], (1, 12, 12, 1))
    filled = dense_sift(downwards).reshape(-1, 8) > 0
    assert (filled == (np.arange(8) == 2)).all()


def test_colour_is_described_by_its_luma():
    image = noise(20, 24, 3)
    grey = np.asarray(Image.fromarray(image).convert("F"))
    np.testing.assert_allclose(dense_sift(image[None])[0], plain_sift(grey, 1, 3), atol=0.501)


@pytest.mark.parametrize("channels", [1, 3])
def test_a_flat_image_gives_zeros(channels):
    assert not dense_sift(np.full((1, 12, 12, channels), 77, np.uint8)).any()


def test_an_image_smaller_than_a_descriptor_has_none():
    assert dense_sift(noise(2, 9, 12, 1)).shape == (2, 0, 3, 128)
    assert centres(12, step=2, bin_size=3).tolist() == [4.5, 6.5]


@pytest.mark.parametrize("images", [noise(1, 12, 12), noise(1, 12, 12, 4), noise(1, 12, 12, 1) / 255])
def test_refuses_other_arrays(images):
    with pytest.raises(InputError, match="expected uint8 of shape"):
        dense_sift(images)


def test_refuses_a_step_of_zero():
    with pytest.raises(InputError, match="at least 1"):
        dense_sift(noise(1, 12, 12, 1), step=0)
