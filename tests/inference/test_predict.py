import csv
import dataclasses
import io
import json
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
from PIL import Image

import fer_jax
from fer_jax import InputError
from fer_jax.cli import main
from fer_jax.data.classes import EXPRESSIONS
from fer_jax.inference.predict import open_model
from tests.faces.scenes import DETECTORS, PORTRAIT, YUNET, assert_at, crop, needs_yunet, scene


@pytest.fixture(autouse=True)
def cascade(monkeypatch):
    monkeypatch.setenv("FER_JAX_DETECTOR", "haar")


@pytest.fixture(params=DETECTORS)
def each_detector(request, cascade, monkeypatch):
    monkeypatch.setenv("FER_JAX_DETECTOR", request.param)


@pytest.fixture(scope="module")
def model(finished):
    return open_model(finished.folder)


def test_it_finds_small_and_large_faces_and_one_at_the_edge(model, each_detector):
    faces = (40, 330, 90), (300, 60, 26), (480, 260, 160)
    assert_at(list(fer_jax.predict(scene((640, 480), *faces), model)), *faces)


@pytest.mark.slow
def test_a_50_megapixel_photo(model, each_detector):
    assert_at(list(fer_jax.predict(scene((8700, 5800), (6000, 2000, 300)), model)), (6000, 2000, 300))


def test_min_face_reaches_faces_that_the_default_scan_passes_over(model, each_detector):
    picture = scene((8000, 160), (3000, 90, 30))
    assert next(fer_jax.predict(picture, model))["box"] is None
    assert_at(list(fer_jax.predict(picture, model, min_face=24)), (3000, 90, 30))


def test_boxes_are_in_the_upright_picture(model, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise
    scene((400, 300), (280, 120, 90)).rotate(90, expand=True).save(tmp_path / "phone.jpg", exif=exif)
    assert_at(list(fer_jax.predict(tmp_path / "phone.jpg", model)), (280, 120, 90))


def test_a_picture_without_a_face_gets_no_guess(model, each_detector):
    (record,) = fer_jax.predict(scene((200, 200)), model)
    others = "frame", "time", "box", "label", "probabilities", "track", "landmarks", "unfamiliar"
    assert record == {"source": "0"} | dict.fromkeys(others)


def test_crops_give_the_models_probabilities_in_every_form(model, finished, faces):
    crops = np.asarray(faces["test"].images[:5])
    wanted = fer_jax.load(finished.folder).predict_proba(crops)

    def probabilities(inputs, **options):
        return [list(record["probabilities"].values()) for record in fer_jax.predict(inputs, model, **options)]

    for form in crops, crops[..., 0], crops / 255, np.float32(crops), crops.transpose(0, 3, 1, 2), list(crops):
        np.testing.assert_allclose(probabilities(form), wanted, atol=1e-4)
    np.testing.assert_allclose(probabilities(crops[0].transpose(2, 0, 1).repeat(3, 0)[None]), wanted[:1], atol=1e-4)
    np.testing.assert_allclose(probabilities(finished.config.data.path)[280:285], wanted, atol=1e-4)
    framed = np.pad(crops[0], [(30, 40), (50, 20), (0, 0)])
    np.testing.assert_allclose(probabilities(framed, boxes=[(50, 30, 48, 48)]), wanted[:1], atol=1e-4)
    assert next(fer_jax.predict(framed, model, cropped=True))["box"] == [0, 0, 118, 118]
    with pytest.raises(InputError, match="0 to 1 or 0 to 255"):
        probabilities(crops / 128 - 1)
    with pytest.raises(InputError, match="not a box"):
        probabilities(framed, detector=lambda image: [(0.1, 0.1, 0.5, 0.5)])


@pytest.mark.parametrize(
    ("mode", "of_leaves", "whole"),
    [("cropped", False, True), ("detect", True, False), (None, True, True), (None, False, False)],
)
def test_pictures_are_cut_as_the_model_says_or_else_by_its_classes(mode, of_leaves, whole):
    classes = [f"blight {number}" for number in range(8)] if of_leaves else list(EXPRESSIONS)
    model = dataclasses.replace(open_model(None), classes=classes, faces=mode)
    assert next(fer_jax.predict(scene((300, 200)), model))["box"] == ([0, 0, 300, 200] if whole else None)


@pytest.mark.parametrize("side", [100, 224])
def test_larger_crops_get_a_label_without_a_flag(side, model, faces, each_detector):
    crops = [crop(side), *(Image.fromarray(face[..., 0]).resize((side, side)) for face in faces["test"].images[:3])]
    records = list(fer_jax.predict(crops, model))
    assert len(records) == 4 and all(record["label"] for record in records)
    assert records[0] == next(fer_jax.predict(crops, model, cropped=True))


def test_three_grey_faces_are_not_one_colour_picture(model, faces):
    assert [record["source"] for record in fer_jax.predict(faces["test"].images[:3, ..., 0], model)] == ["0", "1", "2"]


@needs_yunet
def test_the_new_columns_follow_the_old_and_yunet_needs_no_opencv(tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", None)
    PORTRAIT.save(tmp_path / "photo.jpg")
    assert main(["predict", "--format=csv", "--detector", YUNET, str(tmp_path / "photo.jpg")]) == 0
    (row,) = csv.DictReader(io.StringIO(capsys.readouterr().out))
    assert list(row)[-4:] == ["contempt", "track", "landmarks", "unfamiliar"] and row["track"] == ""
    eyes_nose_mouth = [(223, 190), (308, 190), (264, 232), (229, 271), (302, 269)]
    np.testing.assert_allclose(json.loads(row["landmarks"]), eyes_nose_mouth, atol=12)
    assert main(["predict", str(tmp_path / "photo.jpg")]) == 2
    assert "needs OpenCV" in capsys.readouterr().err


def test_the_command_goes_on_past_unreadable_inputs_and_overwrites_nothing(finished, tmp_path, capsys):
    for folder in "a", "b":
        (tmp_path / folder).mkdir()
        scene((200, 200), (100, 90, 80)).save(tmp_path / folder / "=me.jpg")
    (tmp_path / "a/broken.jpg").write_text("not a picture")
    (tmp_path / "a/broken.mp4").write_text("not a video")
    before = (tmp_path / "a/=me.jpg").read_bytes()
    inputs = [tmp_path / name for name in ("a", "absent.png", "b")]
    assert (
        main(
            [
                str(word)
                for word in [
                    "predict",
                    "--model",
                    finished.folder,
                    "--format=csv",
                    "--annotate",
                    tmp_path / "a",
                    *inputs,
                ]
            ]
        )
        == 1
    )
    out, err = capsys.readouterr()
    assert [row["source"] for row in csv.DictReader(io.StringIO(out))] == [str(tmp_path / f"{f}/=me.jpg") for f in "ab"]
    assert all(name in err for name in ("broken.jpg", "broken.mp4", "absent.png", "3 of the inputs"))
    assert (tmp_path / "a/=me.jpg").read_bytes() == before
    assert sorted(path.name for path in tmp_path.glob("a/=me*")) == ["=me-2.jpg", "=me-3.jpg", "=me.jpg"]


def test_the_bundled_model_predicts_without_jax(tmp_path, each_detector):
    """Nor does it import onnx, once its graphs are cached."""
    PORTRAIT.save(photo := tmp_path / "photo.jpg")
    (first,) = fer_jax.predict(photo)
    code = "import sys, fer_jax.cli; fer_jax.cli.main(sys.argv[1:]); assert not {'jax', 'onnx'} & set(sys.modules)"
    record = json.loads(subprocess.check_output([sys.executable, "-c", code, "predict", photo]))
    assert record == first
    assert record["label"] in ("neutral", "happy") and len(record["probabilities"]) == 8


def test_a_cached_graph_does_not_outlive_the_files_that_it_came_from(tmp_path):
    open_model(None).save(tmp_path)
    first, cached = open_model(tmp_path), open_model(tmp_path)
    (tmp_path / "block0.onnx").write_bytes(b"")
    with pytest.raises(InputError, match="cannot be read as an ONNX graph"):
        open_model(tmp_path)
    assert cached.blocks[0].graph == first.blocks[0].graph


def test_the_activation_map_is_the_classic_one_under_a_softmax(finished, faces):
    saved = fer_jax.load(finished.folder)
    model, network = dataclasses.replace(saved, head=None), saved.blocks[0].network
    image = np.asarray(Image.fromarray(faces["test"].images[0, ..., 0]).resize((16, 16)))[..., None]
    (record,) = fer_jax.predict(image, model, explain=True)
    _, named = network.network.apply(network.variables, network.inputs(image[None]))
    kernel = network.variables["params"]["output"]["kernel"]
    wanted = np.maximum(named["feature_map"][0] @ (kernel[:, model.classes.index(record["label"])] - kernel.mean(1)), 0)
    np.testing.assert_allclose(record["heat"], wanted / wanted.max(), atol=5e-3)


@pytest.mark.slow
def test_a_local_svm_names_its_training_images(finished, faces, tiny, tmp_path):
    data = {"data__path": finished.config.data.path, "data__limit": None}
    fer_jax.run(tiny(**data, model__weights=finished.folder, train__epochs=0, head__name="local_svm"), tmp_path / "run")
    records = list(fer_jax.predict(faces["train"].images[:30], tmp_path / "run", explain=True, annotate=tmp_path))
    labels = [faces.classes[label] for label in faces["train"].labels]
    right = [row for row, record in enumerate(records) if record["label"] == labels[row]]
    assert right and all(records[row]["neighbors"][0]["id"] == str(row) for row in right)
    assert all(labels[int(near["id"])] == record["label"] for record in records for near in record["neighbors"])


def test_each_view_of_a_picture_counts_toward_many(faces, monkeypatch):
    monkeypatch.setattr("fer_jax.inference.predict.MANY_VIEWS", 10)
    with mock.patch("fer_jax.inference.predict.open_model", side_effect=InputError("far enough")) as opened:
        for count in 4, 5:  # the bundled model also takes the mirror image
            with pytest.raises(InputError, match="far enough"):
                fer_jax.predict(list(faces["test"].images[:count]))
    assert [call.kwargs["in_jax"] for call in opened.call_args_list] == [False, True]


def test_many_pictures_go_through_jax_to_the_same_answers(finished, faces, write_csv, tmp_path, monkeypatch):
    def chances(inputs):
        return [list(record["probabilities"].values()) for record in fer_jax.predict(inputs, finished.folder)]

    inputs = faces["test"].images, write_csv(tmp_path / "faces.csv")
    wanted = [chances(each) for each in inputs]
    monkeypatch.setattr("fer_jax.inference.predict.MANY_VIEWS", 140)
    monkeypatch.setattr("fer_jax.features.graph.GraphExtractor.load", None)
    for each, before in zip(inputs, wanted, strict=True):
        np.testing.assert_allclose(chances(each), before, atol=1e-4)
