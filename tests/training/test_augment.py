import dataclasses

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

from fer_jax.models.inputs import Inputs, View
from fer_jax.training.augment import Augmentation

IMAGE = np.random.default_rng(0).integers(0, 256, (12, 12, 1), np.uint8)
PLAIN = Inputs(12, 1, 12, mean=(0.0,), std=(1.0,))
resample = jax.jit(PLAIN.resample)


@given(st.floats(-3, 3))
def test_rotation_matches_scipy(angle):
    wanted = ndimage.rotate(IMAGE / 255, np.degrees(angle), reshape=False, order=1, mode="nearest")
    np.testing.assert_allclose(resample(IMAGE, View(angle=angle)), wanted, atol=1e-4)


def test_enlarging_matches_pillow():
    wanted = Image.fromarray(np.float32(IMAGE[..., 0] / 255)).resize((30, 30), Image.Resampling.BILINEAR)
    np.testing.assert_allclose(Inputs(12, 1, 30).resample(IMAGE, View())[..., 0], wanted, atol=1e-5)


def test_a_shift_moves_by_that_fraction_of_the_side():
    np.testing.assert_allclose(resample(IMAGE, View(right=0.25))[:, :9], IMAGE[:, 3:] / 255, atol=1e-5)


def test_alternating_flips_mirror_every_other_turn():
    for turn, wanted in enumerate([IMAGE, IMAGE[:, ::-1], IMAGE]):
        got = Augmentation("alternate")(PLAIN, IMAGE, jax.random.key(turn), np.int32(turn))
        np.testing.assert_allclose(got, wanted / 255, atol=1e-5)


def test_random_changes_come_at_their_rates():
    def share_changed(augmentation):
        images = jax.vmap(lambda key: augmentation(PLAIN, IMAGE, key))(jax.random.split(jax.random.key(0), 1000))
        return np.mean(np.abs(images - IMAGE / 255).max((1, 2, 3)) > 1e-4)

    assert share_changed(Augmentation()) == 0
    assert abs(share_changed(Augmentation("random")) - 0.5) < 0.05
    assert abs(share_changed(Augmentation(erase=0.25)) - 0.25) < 0.05


def test_quarter_turns_are_exact_rotations():
    for turns in range(4):
        got = Augmentation()(PLAIN, IMAGE, jax.random.key(0), quarter_turns=turns)
        np.testing.assert_allclose(got, np.rot90(IMAGE, turns) / 255, atol=1e-5)


def test_a_backdrop_is_repainted_and_the_subject_is_not():
    photo = np.zeros((12, 12, 3), np.uint8)
    photo[3:9, 3:9] = 40, 160, 60
    got = np.asarray(Augmentation(backdrop=1)(Inputs(12, 3, 12, (0.0,), (1.0,)), photo, jax.random.key(0)))
    np.testing.assert_allclose(got[3:9, 3:9], photo[3:9, 3:9] / 255, atol=1e-5)
    assert got[0, 0].max() > 0.1 and np.ptp(got[:3], axis=(0, 1)).max() < 1e-5


@pytest.mark.parametrize("turns", range(4))
def test_mirrors_and_quarter_turns_alone_copy_pixels_exactly(turns):
    image, inputs = np.random.default_rng(0).integers(0, 256, (14, 14, 3), np.uint8), Inputs(14, 3, 14, (0.0,), (1.0,))
    got = Augmentation("alternate")(inputs, image, jax.random.key(0), np.int32(1), turns)
    np.testing.assert_allclose(got * 255, np.rot90(image, turns)[:, ::-1], atol=1e-4)


@pytest.mark.parametrize(("progress", "strength"), [(0, 1), (0.6, 1), (0.9, 0.25), (1, 0), (1.5, 0)])
def test_the_strength_falls_in_a_line_over_the_end_of_the_run(progress, strength):
    assert Augmentation(fade=0.4).strength(progress) == pytest.approx(strength, abs=1e-6)
    assert Augmentation().strength(progress) == 1


@given(st.floats(0, 1), st.integers(0, 1000))
def test_a_strength_acts_as_smaller_amounts_would(strength, seed):
    amounts = [field.name for field in dataclasses.fields(Augmentation) if field.name not in ("flip", "fade")]
    full, less = (Augmentation("random", **dict.fromkeys(amounts, by * 0.4)) for by in (1, strength))
    keys, pair = jax.random.split(jax.random.key(seed)), np.float32([IMAGE, 255 - IMAGE])
    np.testing.assert_allclose(full(PLAIN, IMAGE, keys[0], strength=strength), less(PLAIN, IMAGE, keys[0]), atol=1e-4)
    np.testing.assert_allclose(full.mix(pair, keys, strength)[0], less.mix(pair, keys)[0], atol=1e-3)
