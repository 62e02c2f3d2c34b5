import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fer_jax.data import load_dataset, read
from fer_jax.data.ferplus import distribution, majority
from fer_jax.errors import InputError

HEADER = "Usage,Image name,neutral,happiness,surprise,sadness,anger,disgust,fear,contempt,unknown,NF"
HAPPY, CONTEMPT = "1,9,0,0,0,0,0,0,0,0", "0,0,0,0,3,0,0,7,0,0"
DIVIDED, NO_FACE = "5,0,0,5,0,0,0,0,0,0", "0,0,0,0,0,0,0,0,0,10"


@pytest.fixture
def vote_lines():
    usages = ["Training"] * 8 + ["PublicTest"] * 2 + ["PrivateTest"] * 2
    votes = [HAPPY, CONTEMPT, DIVIDED, NO_FACE] * 2 + [HAPPY, DIVIDED, NO_FACE, CONTEMPT]
    return [HEADER, *(f"{u},fer{i:07}.png,{v}" for i, (u, v) in enumerate(zip(usages, votes, strict=True)))]


def load(fer_csv, lines, **options):
    (votes := fer_csv.with_name("fer2013new.csv")).write_text("\n".join(lines))
    return load_dataset(fer_csv, votes=votes, **options)


def test_majority_labels_join_by_position(fer_csv, vote_lines, faces):
    data = load(fer_csv, vote_lines)
    assert [data.classes[label] for label in data["train"].labels] == ["happy", "contempt"] * 2
    np.testing.assert_array_equal(data["train"].images[..., 0], faces[[0, 1, 4, 5]])
    assert "6 of 12 rows" in data.notes[0]


def test_distributions_train_but_majorities_score(fer_csv, vote_lines):
    data = load(fer_csv, vote_lines, rule="distribution")
    assert [split.ids.tolist() for split in data.values()] == [list("012456"), ["8"], ["11"]]
    expected = [[0, 0, 0, 1, 0, 0, 0, 0], [0.3, 0, 0, 0, 0, 0, 0, 0.7], [0, 0, 0, 0, 0.5, 0, 0.5, 0]]
    np.testing.assert_allclose(data["train"].targets[:3], expected)


@pytest.mark.parametrize(
    ("cause", "edit"),
    [
        ("11 rows of votes, but .* 12 faces", lambda lines: lines[:-1]),
        ("row 0 .*published order", lambda lines: [HEADER, *sorted(lines[1:])]),
        ("row 1 .*published order", lambda lines: [HEADER, *lines[8:0:-1], *lines[9:]]),
        ("row 0 .*happiness is '-9'", lambda lines: [line.replace(",9,", ",-9,") for line in lines]),
        ("lacks the vote columns fear", lambda lines: [HEADER.replace("fear", "x"), *lines[1:]]),
    ],
)
def test_votes_that_do_not_fit_are_refused(cause, edit, fer_csv, vote_lines):
    with pytest.raises(InputError, match=rf"fer2013new\.csv.*{cause}"):
        load(fer_csv, edit(vote_lines))


def test_a_distribution_needs_votes(fer_csv):
    with pytest.raises(InputError, match=r"no FER\+ votes"):
        read(fer_csv, rule="distribution")


def test_png_folders_with_label_files(write_images):
    root = write_images("FER2013Train/a.png", "FER2013Train/b.png", "FER2013Valid/c.png")
    box = '"(0, 0, 48, 48)"'
    (root / "FER2013Train/label.csv").write_text(f"b.png,{box},{CONTEMPT}\na.png,{box},{DIVIDED}\n")
    (root / "FER2013Valid/label.csv").write_text(f"c.png,{box},{HAPPY}\n")
    source = read(root)
    assert source.samples.ids[source.splits["train"]].tolist() == ["FER2013Train/b.png", "FER2013Train/a.png"]
    assert source.samples.labels.tolist() == [7, -1, 3]
    (root / "FER2013Valid/c.png").unlink()
    with pytest.raises(InputError, match=r"label\.csv, row 0 .*comes without images"):
        read(root)


def plain_distribution(votes):
    total, taken = sum(votes), {}
    for level in sorted(set(votes) - {0}, reverse=True):
        if sum(taken.values()) >= 0.75 * total or len(taken) >= 3:
            break
        taken |= {i: level for i in range(8) if votes[i] == level}
        if level in votes[8:]:
            break
    held = sum(taken.values())
    return [taken.get(i, 0) / held if held > total / 2 and len(taken) <= 3 else 0 for i in range(8)]


@settings(max_examples=200)
@given(st.lists(st.sampled_from([0, 1, 2, 3, 7, 8, 9]), max_size=14))
def test_the_rules_match_their_plain_statement(ballots):
    votes = np.bincount(np.array(ballots, int), minlength=10)
    counted = [0 if count == 1 else count for count in votes.tolist()]
    winners = [i for i in range(8) if counted[i] > sum(counted) / 2]
    assert majority(votes[None]).tolist() == (winners or [-1])
    np.testing.assert_allclose(distribution(votes[None])[0], plain_distribution(counted), rtol=1e-6)
