"""Each reader, on small files written to its publisher's format."""

import gzip
import hashlib
import http.server
import io
import shutil
import struct
import tarfile
import threading
import zipfile

import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_array_equal
from PIL import Image

from deepconv import data
from deepconv.data.sets import mnist, provenance
from deepconv.data.sets.downloads import Download

ELL = np.zeros((28, 28), np.uint8)
ELL[4:24, 8] = ELL[23, 8:20] = 255


def idx(array):
    array = np.asarray(array, np.uint8)
    return struct.pack(f">2xBB{array.ndim}I", 8, array.ndim, *array.shape) + array.tobytes()


def names(dataset):
    return "".join(dataset.classes[label] for label in dataset.labels)


def pack(folder, kind):
    """Replaces the files of a folder by one archive of them."""
    archive = shutil.make_archive(folder.parent / "packed", kind, folder)
    shutil.rmtree(folder)
    folder.mkdir()
    shutil.move(archive, folder)


@pytest.fixture
def digits(noise):
    images = noise(5, 28, 28)
    return images[..., None], {
        "train-images-idx3-ubyte": idx(images[:3]),
        "train-labels-idx1-ubyte": idx([7, 0, 9]),
        "t10k-images-idx3-ubyte": idx(images[3:]),
        "t10k-labels-idx1-ubyte": idx([1, 2]),
    }


@pytest.mark.parametrize("form", ["plain", "gz", "browser", "dotted", "zip", "tar", "gztar"])
def test_files_in_place_are_read_and_nothing_is_written(save, tmp_path, digits, form):
    images, files = digits
    for name, content in files.items():
        name = name.replace("-idx", ".idx") if form == "dotted" else name
        suffix = ".gz" if form in ("gz", "browser", "zip") else ""
        save(
            f"data/mnist/raw/{name}{suffix}",
            gzip.compress(content) if form in ("gz", "zip") else content,
        )
    if form in ("zip", "tar", "gztar"):
        pack(tmp_path / "data/mnist", form)
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    train, test = data.load("MNIST")
    assert_array_equal(np.concatenate([train.images, test.images]), images)
    assert (names(train), names(test)) == ("709", "12")
    assert (train.source, train.official) == ("MNIST (part: 3 + 2 images)", False)
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


def test_other_content_of_the_right_size_is_not_official(save):
    for part, count in [("train", 60_000), ("t10k", 10_000)]:
        save(f"data/mnist/{part}-images-idx3-ubyte", idx(np.zeros((count, 1, 1))))
        save(f"data/mnist/{part}-labels-idx1-ubyte", idx(np.zeros(count)))
    train, _ = data.load("mnist")
    assert (train.source, train.official) == ("MNIST (not the official files)", False)


@pytest.mark.parametrize(
    ("found", "official", "comparable"),
    [
        ({}, True, True),
        ({"via": "TFDS"}, True, True),
        ({"official": False, "copies": {"small copy": True}}, False, True),
        ({"official": False, "copies": {"small copy": False}, "via": "TFDS"}, False, False),
        ({"official": False, "copies": {"small copy": True}, "comparable": False}, False, False),
        ({"counts": (3, 3), "copies": {"small copy": True}}, False, False),
    ],
)
def test_only_the_whole_published_edition_or_a_known_copy_compares(found, official, comparable):
    pair = data.Dataset(np.zeros((2, 1, 1, 1), np.uint8), [0, 1])
    train = provenance.identified("Set", pair, pair, **{"counts": (2, 2)} | found).train
    assert (train.official, train.comparable) == (official, comparable)
    assert not train.limit(1).comparable


@pytest.mark.parametrize("damage", [lambda b: b[:-9], lambda b: b"<html>" + b, lambda b: b""])
def test_a_damaged_file_is_named(save, digits, damage):
    for name, content in digits[1].items():
        save(f"data/mnist/{name}", damage(content) if "t10k-images" in name else content)
    with pytest.raises(ValueError, match="t10k-images-idx3-ubyte is damaged"):
        data.load("mnist")


@pytest.mark.parametrize("form", ["gz", "tar.gz", "zip"])
def test_a_flipped_bit_in_a_packed_file_is_noticed(save, digits, form):
    images, files = digits
    packed = io.BytesIO()
    if form == "tar.gz":
        with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=0) as tar:
            for name, content in files.items():
                tar.add(save(name, content), name)
    elif form == "zip":
        with zipfile.ZipFile(packed, "w") as zipped:
            for name, content in files.items():
                zipped.writestr(name, content)
    else:
        for name in list(files)[1:]:
            save(f"data/mnist/{name}", files[name])
        packed.write(gzip.compress(files["train-images-idx3-ubyte"], compresslevel=0))
    content = bytearray(packed.getvalue())
    content[content.index(images[0].tobytes()[:16])] ^= 1
    save(f"data/mnist/train-images-idx3-ubyte.{form}", bytes(content))
    with pytest.raises(ValueError, match=r"train-images.* is damaged.*CRC"):
        data.load("mnist")


@pytest.fixture
def mirrors(digits, monkeypatch):
    """Points MNIST at the named behaviours of a loopback server; returns the paths asked for."""
    files = {f"{name}.gz": gzip.compress(content) for name, content in digits[1].items()}
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            _, mirror, name = self.path.split("/")
            body = b"<html>Sign in</html>" if mirror == "html" else files[name]
            self.send_response(403 if mirror == "forbidden" else 200)
            self.send_header("Content-Length", len(body))
            self.end_headers()
            self.wfile.write(body[:10] if mirror == "cut" else body)

        def log_message(self, *_):
            pass

    def use(*behaviours):
        urls = tuple(f"http://127.0.0.1:{server.server_port}/{one}/" for one in behaviours)
        downloads = [Download(n, hashlib.sha256(c).hexdigest(), urls) for n, c in files.items()]
        monkeypatch.setattr(mnist, "DOWNLOADS", downloads)
        return asked

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield use
        server.shutdown()


def test_only_the_good_download_is_kept(mirrors, digits, tmp_path, save):
    asked = mirrors("forbidden", "html", "cut", "good")
    save("data/mnist/t10k-labels-idx1-ubyte", digits[1]["t10k-labels-idx1-ubyte"])
    for _ in range(2):
        assert_array_equal(data.load("mnist")[0].images, digits[0][:3])
        assert len(asked) == 3 * 4
    assert len(list((tmp_path / "data/mnist").iterdir())) == 4


def test_failed_downloads_say_what_to_put_where(mirrors, digits, tmp_path):
    mirrors("forbidden", "html", "cut")
    with pytest.raises(FileNotFoundError, match="403") as raised:
        data.load("mnist", data_dir=tmp_path / "other")
    for expected in [*digits[1], str(tmp_path / "other" / "mnist")]:
        assert expected in str(raised.value)
    assert not list((tmp_path / "other/mnist").iterdir())


def test_a_request_that_cannot_be_made_is_not_called_a_wrong_checksum(monkeypatch):
    monkeypatch.setattr(mnist, "DOWNLOADS", [Download("a.gz", "md5:0", ("http:///",))])
    with pytest.raises(FileNotFoundError, match="No host supplied"):
        data.load("mnist")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("casia", r"HWDB1\.1trn_gnt\.zip"),
        ("imagenet", r"ILSVRC2012_img_train\.tar"),
        ("svhn_sample", "never downloaded"),
    ],
)
def test_manual_downloads_say_what_to_get(name, message, tmp_path):
    with pytest.raises(FileNotFoundError, match=message) as raised:
        data.load(name)
    assert str(tmp_path / "data" / name) in str(raised.value)


def cifar_records(labels, images):
    return b"".join(
        bytes(label) + b"".join(image[..., plane].tobytes() for plane in range(3))
        for label, image in zip(labels, images, strict=True)
    )


def test_cifar10(save, noise, tmp_path):
    images = noise(6, 32, 32, 3)
    for index, name in enumerate([*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]):
        save(f"data/cifar10/bin/{name}.bin", cifar_records([[index]], [images[index]]))
    pack(tmp_path / "data/cifar10", "gztar")
    train, test = data.load("cifar10")
    assert_array_equal(train.images, images[:5])
    assert (train.labels.tolist(), names(test)) == ([0, 1, 2, 3, 4], "dog")


def test_cifar100_uses_the_fine_labels(save, noise):
    images = noise(2, 32, 32, 3)
    for name in ("train", "test"):
        save(f"data/cifar100/{name}.bin", cifar_records([[0, 2], [0, 1]], images))
    save("data/cifar100/fine_label_names.txt", b"a\nb\nc\n")
    train, _ = data.load("cifar100")
    assert names(train) == "cb"
    assert_array_equal(train.images, images)


def test_norb_has_both_cameras_and_a_group_for_each_toy(save, noise):
    pairs, labels, instances = noise(40, 2, 6, 5), np.arange(40) % 2, np.arange(40) // 20 + 6
    info = np.zeros((40, 4), "<i4")
    info[:, 0] = instances
    files = {
        "dat": struct.pack("<6i", 0x1E3D4C55, 4, *pairs.shape) + pairs.tobytes(),
        "cat": struct.pack("<5i", 0x1E3D4C54, 1, 40, 1, 1) + labels.astype("<i4").tobytes(),
        "info": struct.pack("<5i", 0x1E3D4C54, 2, 40, 4, 1) + info.tobytes(),
    }
    for stem in ["5x46789x9x18x6x2x96x96-training", "5x01235x9x18x6x2x96x96-testing"]:
        for kind, content in files.items():
            save(f"data/norb/smallnorb-{stem}-{kind}.mat.gz", gzip.compress(content))
    train, _ = data.load("norb")
    assert_array_equal(train.images, pairs.transpose(0, 2, 3, 1))
    assert_array_equal(train.labels, labels)
    assert len(set(train.groups)) == 4
    assert len(train.split(0.1)[1]) == 20


@pytest.fixture
def signs(save, noise):
    def write(folder, table, files, label, images=None):
        images = noise(len(files), 60, 58, 3) if images is None else images
        lines = ["Filename;Width;Height;Roi.X1;Roi.Y1;Roi.X2;Roi.Y2;ClassId"]
        for name, image in zip(files, images, strict=True):
            save(f"data/gtsrb/GTSRB/{folder}/{name}.ppm", image)
            lines.append(f"{name}.ppm;58;60;5;6;52;53;{label}")
        save(f"data/gtsrb/{table}", "\r\n".join(lines).encode())
        return images

    return write


FRAMES = ["00000_00000", "00000_00001", "00001_00000"]


@pytest.mark.parametrize("zipped", [False, True])
def test_gtsrb_is_cropped_to_the_box_and_grouped_by_track(signs, save, tmp_path, zipped):
    for label in (42, 3):
        folder = f"Final_Training/Images/{label:05}"
        images = signs(folder, f"GTSRB/{folder}/GT-{label:05}.csv", FRAMES, label)
    signs("Final_Test/Images", "GT-final_test.csv", ["00000"], 16)
    save("data/gtsrb/GTSRB/Final_Test/Images/GT-final_test.test.csv", b"no labels")
    if zipped:
        pack(tmp_path / "data/gtsrb", "zip")
    train, test = data.load("gtsrb")
    assert_array_equal(train.images[:3], images[:, 6:54, 5:53])
    assert (train.labels.tolist(), test.labels.tolist()) == ([3, 3, 3, 42, 42, 42], [16])
    assert train.groups.tolist() == [0, 0, 1, 2, 2, 3]


def test_a_sign_may_have_a_comment_and_is_named_if_cut_short(signs, tmp_path):
    images = signs("Training/00001", "GTSRB/Training/00001/GT-00001.csv", FRAMES, 1)
    signs("Online-Test-sort/00001", "GTSRB/Online-Test-sort/00001/GT-00001.csv", ["00007"], 1)
    path = next(tmp_path.rglob(f"{FRAMES[0]}.ppm"))
    path.write_bytes(b"P6\n# saved again" + path.read_bytes()[2:])
    assert_array_equal(data.load("gtsrb")[0].images, images[:, 6:54, 5:53])
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(ValueError, match=rf"{path.name} is damaged"):
        data.load("gtsrb")


def test_gtsrb_editions_are_told_apart_and_never_mixed(signs):
    signs("Training/00001", "GTSRB/Training/00001/GT-00001.csv", FRAMES, 1)
    signs("Online-Test-sort/00001", "GTSRB/Online-Test-sort/00001/GT-00001.csv", ["00007"], 1)
    assert data.load("gtsrb")[0].source == "GTSRB first phase (part: 3 + 1 images)"
    folder = "Final_Training/Images/00002"
    images = signs(folder, f"GTSRB/{folder}/GT-00002.csv", FRAMES, 2)
    with pytest.raises(ValueError, match="inside the training set"):
        data.load("gtsrb")
    signs("Final_Test/Images", "GT-final_test.csv", ["00000"], 2, images[:1])
    with pytest.raises(ValueError, match="inside the training set"):
        data.load("gtsrb")
    assert names(data.load("gtsrb/first_phase")[0]) == "111"


def test_svhn_maps_10_to_0_and_says_whether_it_has_extra(save, noise):
    images, file = noise(3, 32, 32, 3), io.BytesIO()
    scipy.io.savemat(file, {"X": images.transpose(1, 2, 3, 0), "y": np.array([[10], [1], [9]])})
    for name in ("train", "test"):
        save(f"data/svhn/{name}_32x32.mat", file.getvalue())
    train, _ = data.load("svhn")
    assert_array_equal(train.images, images)
    assert names(train) == "019" and train.source.startswith("SVHN without extra")
    save("data/svhn/extra_32x32.mat", file.getvalue())
    train, test = data.load("svhn")
    assert (len(train), len(test)) == (6, 3) and train.source.startswith("SVHN with extra")


def write_emnist(save, split, labels, folder="emnist"):
    for part in ("train", "test"):
        stem = f"data/{folder}/emnist-{split}-{part}"
        save(f"{stem}-images-idx3-ubyte", idx([ELL.T] * len(labels)))
        save(f"{stem}-labels-idx1-ubyte", idx(labels))


def test_emnist_letters_are_upright_in_26_classes(save):
    write_emnist(save, "letters", [12, 1, 26], "emnist_sample")
    train, _ = data.load("emnist_sample/letters")
    assert (names(train), len(train.classes)) == ("LAZ", 26)
    assert_array_equal(train.images[0, ..., 0], ELL)


@pytest.mark.parametrize(
    ("task", "count", "expected"),
    [("lower", 26, "ac"), ("upper", 26, "AC"), ("caseless", 26, "ACAC"), ("merged", 37, "ACaC")],
)
def test_letter_tasks_from_either_set(save, task, count, expected):
    write_emnist(save, "byclass", [7, 10, 12, 36, 38])
    train, _ = data.load(f"letters/{task}")
    assert (names(train), len(train.classes)) == (expected, count)
    assert train.source.startswith("EMNIST byclass")

    scan = np.pad(255 - ELL, [(10, 90), (70, 30)], constant_values=255)
    for code in b"7ACac":
        for folder in ("hsf_0", "hsf_4", f"train_{code:x}"):
            save(f"data/letters/by_class/{code:x}/{folder}/{folder}_00000.png", scan)
    train, test = data.load(f"letters/{task}")
    assert (names(train), names(test), len(train.classes)) == (expected, expected, count)
    assert train.source.startswith("NIST SD 19 (part") and not train.official
    assert_array_equal(train.images[0, ..., 0], ELL)


def test_a_damaged_scan_is_named(save):
    path = save("data/letters/by_class/61/hsf_0/hsf_0_00000.png")
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(ValueError, match=r"hsf_0_00000\.png is damaged"):
        data.load("letters/lower")


def gnt(character, scan):
    height, width = scan.shape
    header = struct.pack("<I2sHH", 10 + scan.size, character.encode("gbk"), width, height)
    return header + scan.tobytes()


def test_casia_glyphs_are_40_pixels_in_48(save):
    scan = np.pad(np.zeros((300, 150), np.uint8), [(3, 90), (50, 1)], constant_values=255)
    for writer in ("1001", "1002"):
        save(f"data/casia/HWDB1.1trn_gnt/{writer}-c.gnt", b"".join(gnt(c, scan) for c in "座≠啊"))
    path = save("data/casia/test/1241-c.gnt", gnt("座", scan))
    train, test = data.load("casia")
    assert (names(train), test.labels.tolist()) == ("座啊座啊", [1])
    assert train.groups.tolist() == [0, 0, 1, 1]
    expected = np.pad(np.full((40, 20), 255), [(4, 4), (14, 14)])
    assert_array_equal(train.images[0, ..., 0], expected)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ValueError, match=r"1241-c\.gnt is damaged"):
        data.load("casia")


def test_imagenet_is_streamed_as_middle_squares(save):
    wide = np.pad(np.full((600, 640), 200, np.uint8), [(0, 0), (100, 100)])
    for name in ["train/n01/a", "train/n02/b", "val/n02/c"]:
        save(f"data/imagenet/{name}.JPEG", Image.fromarray(wide))
    train, test = data.load("imagenet")
    assert not train.in_memory and names(test) == "n02"
    assert train.images[:].shape == (2, 256, 256, 3)
    assert np.abs(train.images[:].astype(int) - 200).max() <= 2
