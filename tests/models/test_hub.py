"""Choosing an architecture from its config.json, pinning, and fitting weights to any module."""

import json
from pathlib import Path

import flax.linen as nn
import huggingface_hub
import jax
import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from fer_jax import InputError, load_config
from fer_jax.config import override
from fer_jax.models.building import choose_network
from fer_jax.models.pretrained import Pretrained, torch_layers
from fer_jax.models.weights import architecture, load_weights, options_for

COMMIT = "0123456789" * 4
TENSORS = {"hidden.weight": np.float32([[1, 2], [3, 4], [5, -0.5]]), "hidden.bias": np.float32([7, 8, 9])}


def timm_config(name, side=224, **more):
    settings = {"input_size": [3, side, side], "mean": [0.5] * 3, "std": [0.25] * 3, "interpolation": "bicubic"}
    return {"architecture": name, "pretrained_cfg": settings, **more}


def write(folder, tensors=TENSORS, name="model.safetensors", **configs):
    folder.mkdir(parents=True, exist_ok=True)
    for stem, config in configs.items():
        (folder / f"{stem}.json").write_text(json.dumps(config))
    save_file(tensors, folder / name)
    return str(folder / name)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A Hub of one commit, whose files lie in `hub.folder`. `hub.requests` has each file and revision asked for."""

    def download(repository, name, revision):
        download.requests.append((name, revision))
        return str((download.folder / name).resolve(strict=True))

    download.folder, download.requests = tmp_path / COMMIT, []
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return download


class Own(nn.Module):
    dont_load: tuple[str, ...] = ()

    @nn.compact
    def __call__(self, x):
        x = nn.Sequential([nn.Dense(3, parent=None)], name="body")(x * self.param("gain", nn.initializers.ones, ()))
        return nn.Dense(2, name="last")(x)

    @nn.nowrap
    def from_torch(self, tensors):
        return torch_layers(tensors, {"hidden": "body/layers_0"}) | {"params/gain": np.float32(2)}


SHAPES = jax.eval_shape(Own().init, jax.random.key(0), np.zeros((1, 2)))
BASE = {"width": 768, "depth": 12, "heads": 12, "patch": 16, "grid": 14}
CLIP = BASE | {"pre_norm": True, "epsilon": 1e-5}
DINO = {"width": 384, "depth": 12, "heads": 6, "patch": 14, "grid": 37, "layer_scale": 1e-5}


@pytest.mark.parametrize(
    ("name", "side", "wanted"),
    [
        ("vit_base_patch16_384", 384, ("vit", BASE | {"grid": 24})),
        ("deit_base_patch16_224", 224, ("vit", BASE)),
        ("vit_base_patch16_clip_224", 224, ("vit", CLIP | {"quick_gelu": False})),
        ("vit_base_patch16_clip_quickgelu_224", 224, ("vit", CLIP | {"quick_gelu": True})),
        ("vit_small_patch14_dinov2", 518, ("vit", DINO | {"registers": 0})),
        ("vit_small_patch14_reg4_dinov2", 518, ("vit", DINO | {"registers": 4})),
        ("convnext_base", 224, ("convnext", {"widths": (128, 256, 512, 1024), "depths": (3, 3, 27, 3)})),
        ("vgg11", 224, ("vgg", {"widths": (64, 128, 256, 512, 512), "depths": (1, 1, 2, 2, 2), "hidden": (4096,) * 2})),
        ("resnet50", 224, ("resnet", {"widths": (64, 128, 256, 512), "depths": (3, 4, 6, 3), "bottleneck": True})),
    ],
)
def test_the_config_alone_gives_the_architecture(hub, name, side, wanted):
    local = write(hub.folder, config=timm_config(name, side))
    assert architecture("hf:someone/net") == architecture(local) == wanted
    assert hub.requests == [("config.json", None)]


@pytest.mark.parametrize(
    ("preset", "changes", "depths"),
    [
        ("fast", {}, (3, 4, 6, 3)),
        ("vgg13", {}, (3, 4, 6, 3)),
        ("probe", {"model.depths": "1,1,1,1"}, (1, 1, 1, 1)),  # a ViT has none, so these are meant for the ResNet
        ("resnet18", {"model.depths": "1,1,1,1"}, (1, 1, 1, 1)),
    ],
)
def test_the_sizes_of_a_presets_own_network_give_way_to_the_weights(tmp_path, preset, changes, depths):
    weights = write(tmp_path, config=timm_config("resnet50"))
    module = choose_network(override(load_config(preset), {"model.weights": weights} | changes), 7).module
    assert (module.widths, module.depths, module.bottleneck) == ((64, 128, 256, 512), depths, True)


def test_open_clips_config_tells_of_quick_gelu(hub):
    name, clip = "open_clip_model.safetensors", {"model_cfg": {"quick_gelu": True}}
    local = write(hub.folder, name=name, config=timm_config("vit_base_patch16_clip_224"), open_clip_config=clip)
    source = "hf:timm/vit_base_patch16_clip_224.openai"
    assert architecture(source) == architecture(local) == ("vit", CLIP | {"quick_gelu": True})
    load_weights(source, Own())
    assert hub.requests[-1] == (name, COMMIT)
    (hub.folder / "open_clip_config.json").unlink()
    with pytest.raises(InputError, match=r"open_clip_config\.json"):
        architecture(local)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        *(
            (timm_config(name), f"is a {name}, which fer-jax does not have")
            for name in ("resnet50d", "convnextv2_tiny", "vit_base_patch16_siglip_224", "vit_base_patch16_224_miil")
        ),
        (timm_config("resnet50", model_args={"output_stride": 16}), "output_stride"),
        ({"model_type": "dinov2"}, "hf:timm/vit_small_patch14_dinov2"),
        ({"architecture": "vit_base_patch16_224"}, "not as timm writes it"),
        ({}, "not in timm's layout"),
        ([1], "cannot be read"),
    ],
)
def test_an_unknown_architecture_is_refused_before_its_weights_are_fetched(hub, config, message):
    write(hub.folder, config=config)
    with pytest.raises(InputError, match=message):
        architecture("hf:someone/net")
    assert hub.requests == [("config.json", None)]


def test_a_users_class_gets_the_options_that_it_takes(tmp_path):
    class Copy(Own):
        heads: int = 1
        quick_gelu: bool = False

    clip = write(tmp_path / "clip", config=timm_config("vit_base_patch16_clip_quickgelu_224"))
    assert options_for(clip, Copy) == {"heads": 12, "quick_gelu": True}
    assert options_for(write(tmp_path / "other", config=timm_config("efficientnet_b0")), Copy) == {}


def test_weights_without_a_description_have_no_architecture(tmp_path):
    assert [architecture(each) for each in (write(tmp_path), "vgg-face.mat")] == [None] * 2


def test_a_run_of_either_format_describes_its_network():
    assert architecture("bundled")[0] == "fast"
    assert architecture(str(Path(__file__).parents[1] / "stored/format1/network"))[1]["stem"] == 4


@pytest.mark.parametrize("source", ["hf:resnet18", "hf:timm/resnet18@", "hf:", "hf:a/b/c"])
def test_a_malformed_name_is_refused(hub, source):
    with pytest.raises(InputError, match="OWNER/NAME"):
        architecture(source)


def test_all_files_come_from_the_commit_that_the_revision_names(hub):
    write(hub.folder, config=timm_config("own"))
    weights = load_weights("hf:someone/net@v2", Own())
    assert hub.requests == [("config.json", "v2"), ("model.safetensors", COMMIT)]
    assert (weights.identity, weights.interpolation) == (f"hf:someone/net@{COMMIT}", "bicubic")


def test_a_pinned_commit_in_the_cache_needs_no_network(tmp_path, monkeypatch):
    write(tmp_path / "models--someone--net" / "snapshots" / COMMIT, config=timm_config("resnet18"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("socket.getaddrinfo", lambda *_, **__: pytest.fail("it looked up a host"))
    assert architecture(f"hf:someone/net@{COMMIT}")[0] == "resnet"
    assert load_weights(f"hf:someone/net@{COMMIT}", Own()).std == (0.25,) * 3


def test_a_files_identity_follows_its_content_and_not_its_place(tmp_path):
    changed = TENSORS | {"hidden.weight": TENSORS["hidden.weight"][::-1].copy()}
    paths = write(tmp_path / "a"), write(tmp_path / "b"), write(tmp_path / "c", changed)
    first, same, other = (load_weights(path, Own()).identity for path in paths)
    assert first == same != other


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_a_modules_own_loader_fills_variables_at_any_depth(tmp_path, dtype):
    path = write(tmp_path, {name: array.astype(dtype) for name, array in TENSORS.items()})
    found = load_weights(path, Own()).matching(SHAPES, output="last")
    layer = {"kernel": [[1, 3, 5], [2, 4, -0.5]], "bias": [7, 8, 9]}
    assert jax.tree.map(np.ndarray.tolist, found) == {"params": {"gain": 2, "body": {"layers_0": layer}}}
    assert {array.dtype.name for array in jax.tree.leaves(found)} == {"float32"}


def test_only_whole_layers_that_are_named_start_anew(tmp_path):
    path = write(tmp_path)
    assert load_weights(path, Own(dont_load=("body",))).matching(SHAPES, "last") == {"params": {"gain": 2}}
    with pytest.raises(InputError, match="of layer last is missing"):
        load_weights(path, Own()).matching(SHAPES, output="las")


def test_weights_that_are_not_finite_are_refused():
    weights = Pretrained("run", {"params/gain": np.float32("nan")}, (0.5,), (0.5,), dont_load=("body",))
    with pytest.raises(InputError, match="the variable gain holds NaN"):
        weights.matching(SHAPES, output="last")
