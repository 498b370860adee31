import io

import numpy as np
import pytest
from PIL import Image

from deepconv import data
from deepconv.data import Dataset, Seen, copies, limits
from deepconv.data.io.reading import ImageFiles
from deepconv.data.io.resize import resized
from deepconv.tasks import Detect


def changed(pixels, how):
    image = Image.fromarray(pixels.squeeze())
    if isinstance(how, int):
        image.save(jpeg := io.BytesIO(), "JPEG", quality=how)
        image = Image.open(jpeg)
    elif isinstance(how, float):
        other = image.resize([round(how * size) for size in image.size], Image.Resampling.BILINEAR)
        image = other.resize(image.size, Image.Resampling.BILINEAR)
    return np.asarray(image).reshape(pixels.shape)


@pytest.mark.parametrize("hows", [[None] * 4, [95, 85, 75, 60], [None, 0.75, 1.5, 90]])
@pytest.mark.parametrize("shape", [(32, 32, 3), (24, 40, 1)])
def test_copies_stay_on_one_side(noise, hows, shape):
    images = np.stack([changed(image, how) for image in noise(50, *shape) for how in hows])
    originals = np.arange(200) // 4
    dataset = Dataset(images, originals % 2, files=originals)
    np.testing.assert_array_equal(dataset.units, 4 * originals)
    rest, held = dataset.split(0.2)
    assert len(held) == 40 and not set(rest.files) & set(held.files)


def test_distinct_digits_are_no_copies_and_their_copies_are_found():
    train, test = data.load("mnist_sample")
    assert len(set(train.units)) == len(train)
    seen = Seen(train)
    assert not seen.covers(test).any()
    again = Dataset(np.stack([changed(one, 90) for one in train.images[:200]]), train.labels[:200])
    assert np.mean(seen.twins(again) == np.arange(200)) > 0.95


@pytest.mark.parametrize("how", ["BILINEAR", "BOX", "BICUBIC"])
def test_digits_of_half_the_size_are_found_within_one_set(how):
    train, _ = data.load("mnist_sample")
    digits = (Image.fromarray(one[..., 0]) for one in train.images[:200])
    halves = [np.asarray(one.resize((14, 14), Image.Resampling[how]))[..., None] for one in digits]
    images = np.concatenate([train.images, [resized(half, 28, 28) for half in halves]])
    units = Dataset(images, np.append(train.labels, train.labels[:200])).units
    assert len(set(units[:-200])) == len(train)
    assert np.mean(units[-200:] == np.arange(200)) > 0.9


def test_frames_of_one_scene_are_no_copies_unless_they_are_equal(noise):
    frames = noise(1, 64, 64, 1).repeat(21, 0)
    for number in range(20):
        frames[number, number, number] ^= 128
    frames[20] = frames[3]
    assert Dataset(frames, np.arange(21) % 2).units.tolist() == [*range(20), 3]
    assert Dataset(frames[:2], [0, 1]).units.tolist() == [0, 1]


def test_a_copy_joins_two_groups_and_no_class_is_lost_to_one(noise):
    images = noise(6, 8, 8, 1)
    images[5] = images[0]
    assert Dataset(images, [0] * 6, groups=list("aabbcc")).units.tolist() == [0, 0, 1, 1, 0, 0]
    for seed in range(8):
        rest, _ = Dataset(images, [0, 0, 0, 0, 0, 1]).split(0.6, seed=seed)
        assert 1 in rest.labels


def test_images_with_masks_are_copies_whatever_they_were_padded_to(noise):
    images, masks = noise(4, 32, 32, 1), np.tile(np.eye(32, dtype=int), (4, 1, 1))
    images[1], images[2] = changed(images[0], 90), changed(images[0], 80)
    masks[2] = masks[2, ::-1]
    dataset = Dataset(images, masks)
    assert dataset.units.tolist() == [0, 0, 2, 3]
    edges = [(0, 0), (0, 5), (0, 9)]
    padded = Dataset(np.pad(images, [*edges, (0, 0)]), np.pad(masks, edges, constant_values=-1))
    assert Seen(dataset.take([3])).covers(padded).tolist() == [False, False, False, True]
    assert len(Detect().targets(dataset.take([0, 0, 3, 3]))[0]) == 2


def test_what_is_seen_outlasts_another_size_and_saving_keeps_only_hashes(tmp_path, noise, save):
    for number, image in enumerate(noise(4, 32, 32, 3)):
        save(f"{number}.png", image)
    table = save("t.csv", b"path,label,group\n0,a,P1\n1,a,\n2,a,p1\n3,a,")
    every, larger = data.load(table)[0], data.load(table, size=48)[0]
    seen = Seen(every.take([0, 1]))
    assert seen.covers(larger).tolist() == [True, True, True, False]
    seen.save(folder := tmp_path / "model")
    assert Seen.load(folder).covers(every).tolist() == [True, True, True, False]
    assert [np.load(path).shape for path in folder.iterdir()] == [(4, 3)]


@pytest.mark.parametrize(("old", "new"), [(["P1", "P2"], ["p2", "P3"]), ([1, 2], ["2", "3"])])
def test_a_group_is_known_by_its_name_to_the_same_user_alone(
    noise, tmp_path, monkeypatch, old, new
):
    first, images = noise(2, 4, 8, 8, 1)
    Seen(Dataset(first, [0] * 4, groups=2 * old)).save(tmp_path)
    seen = Seen(Dataset(noise(1, 8, 8, 1), [0], groups=["other"]), Seen.load(tmp_path))
    later = Dataset(images, [0] * 4, groups=2 * new)
    assert seen.knows_groups() and seen.covers(later).tolist() == [True, False, True, False]
    relabelled = Dataset(images, [0] * 4, ["another class"], groups=2 * new)
    assert seen.covers(relabelled).tolist() == [True, False, True, False]

    monkeypatch.setattr("platformdirs.user_data_path", lambda _: tmp_path / "another user")
    assert not seen.knows_groups() and not seen.covers(later).any()
    guessed = Seen(Dataset(images, [0] * 4, groups=2 * old))
    assert not np.isin(guessed.record[:, 0], seen.record[:, 0]).any()
    images[1] = first[0]
    later = Dataset(images, [0] * 4, groups=2 * new)
    assert seen.covers(later).tolist() == [False, True, False, True]


def test_a_record_knows_groups_only_if_it_does_for_every_ancestor(noise, tmp_path, monkeypatch):
    first, second, third = (Dataset(noise(2, 8, 8, 1), [0, 0], groups=[n, n]) for n in range(3))
    plain = Seen(Dataset(first.images, first.labels))
    Seen(second, plain).save(tmp_path)
    assert not Seen(third, Seen.load(tmp_path)).knows_groups()
    assert not Seen.joined([Seen(second), plain]).knows_groups()
    assert Seen.joined([Seen(second), Seen(third)]).knows_groups()
    assert Seen(first, plain).knows_groups()  # the same images, whose groups are now given

    assert (mine := Seen(first)).knows_groups()
    with monkeypatch.context() as patch:
        patch.setattr("platformdirs.user_data_path", lambda _: tmp_path / "another user")
        assert not (theirs := Seen(second, mine)).knows_groups()
    assert not theirs.knows_groups()


@pytest.mark.parametrize("has_home", [True, False])
def test_groups_are_not_recorded_where_no_key_can_be_kept(noise, save, monkeypatch, has_home):
    def folder(_):
        if not has_home:
            raise RuntimeError("could not determine the home directory")
        return save("a file", b"")

    monkeypatch.setattr("platformdirs.user_data_path", folder)
    seen = Seen(dataset := Dataset(noise(2, 8, 8, 1), [0, 0], groups=[1, 2]))
    assert len(seen.record) == 2 and not seen.knows_groups() and seen.covers(dataset).all()


def test_a_set_is_hashed_once_for_all_its_records(noise, monkeypatch):
    record = Seen(dataset := Dataset(noise(3, 8, 8, 1), [0, 1, 0])).record
    monkeypatch.delattr(copies, "hashes")
    np.testing.assert_array_equal(Seen(dataset).record, record)


def test_files_read_on_demand_are_not_decoded_again(save, tmp_path, monkeypatch):
    for number in range(10):
        save(f"a/{number}.png")
    hashes = data.picture_hashes(data.load(tmp_path)[0])
    monkeypatch.setattr(limits, "MEMORY_BUDGET", 100)
    train, _ = data.load(tmp_path)
    monkeypatch.delattr(ImageFiles, "read")
    assert len(train.take(slice(8)).split(0.25)[1]) == 2
    seen = Seen(train.take([7, 2]))
    np.testing.assert_array_equal(seen.record[:, 0], hashes[[7, 2]])
    assert np.flatnonzero(seen.covers(train)).tolist() == [2, 7]


def test_a_chain_is_connected():
    order = np.random.default_rng(0).permutation(1000)
    assert copies.connected(1001, np.stack([order[1:], order[:-1]])).tolist() == [0] * 1000 + [1000]


def test_a_fixed_cameras_frames_of_one_class_can_be_held_out(noise):
    scenes = noise(2, 64, 64, 1) // 2
    labels = np.arange(40) % 2
    assert len(Dataset(scenes[labels] + noise(40, 64, 64, 1) // 32, labels).split(0.1)[1]) == 4


@pytest.mark.parametrize("how", [90, 60, 0.75, 1.5])
def test_a_saved_record_knows_the_copies_of_every_ancestors_images(tmp_path, noise, how):
    images, labels = noise(60, 32, 32, 3), np.arange(60) % 2
    Seen(Dataset(images[:20], labels[:20])).save(tmp_path)
    Seen(Dataset(images[10:40], labels[10:40]), Seen.load(tmp_path)).save(tmp_path)
    seen, again = Seen.load(tmp_path), np.stack([changed(image, how) for image in images])
    assert len(seen.record) == 40
    assert seen.covers(Dataset(again, labels)).tolist() == [True] * 40 + [False] * 20


def test_a_record_of_exact_hashes_alone_opens(tmp_path, noise):
    dataset = Dataset(noise(3, 8, 8, 1), [0, 1, 0])
    np.save(tmp_path / "training_hashes.npy", data.picture_hashes(dataset)[1:])
    assert Seen.load(tmp_path).covers(dataset).tolist() == [False, True, True]


def test_nothing_is_read_until_the_record_is_needed(noise, monkeypatch):
    monkeypatch.delattr(copies, "hashes")
    dataset = Dataset(noise(3, 8, 8, 1), [0, 1, 0])
    Seen(dataset, Seen(dataset))
    assert "signatures" not in vars(dataset)


def test_the_bits_of_a_record_do_not_predict_the_image_as_signs_of_coefficients_would():
    digits = data.load("mnist_sample")[0]
    digits = Dataset(digits.images, np.zeros(len(digits), int))
    shapes = digits.signatures.spectra[:, 1:] - digits.signatures.spectra[:, 1:].mean(0)

    def explained(bits):
        bits = bits - bits.mean(0)
        weights = np.linalg.lstsq(bits[:4000], shapes[:4000])[0]
        return 1 - np.var(bits[4000:] @ weights - shapes[4000:]) / np.var(shapes[4000:])

    stored = np.unpackbits(Seen(digits).record[:, 1:].copy().view(np.uint8), axis=1)
    assert explained(stored) < 0.01 < 0.6 < explained(shapes > 0)


def test_many_versions_of_each_image_are_still_copies(noise):
    images = np.stack([changed(one, q) for one in noise(10, 32, 32, 3) for q in range(66, 96, 2)])
    assert len(set(Dataset(images, np.arange(150) // 15 % 2).units)) == 10
