import json
import os

import jax
import numpy as np
import pytest

import deepconv as dc
from deepconv import files
from deepconv.training import Member, fit_members, input_pipeline
from deepconv.training.runs import run


def losses(model):
    return [line["loss"] for line in model.history]


def interrupt(recipe, train, folder, epochs):
    for _ in range(epochs):
        with pytest.raises(TimeoutError, match="run again"):
            fit_members([Member(jax.random.key(0), recipe, folder)], train, deadline=0)


def test_it_learns_and_validation_changes_nothing(fit, model, held_out, gap):
    watched = fit(validation=held_out)
    assert gap(watched, model) == 0
    assert watched.history[-1]["validation_error"] == dc.evaluate(model, held_out).error < 5


def test_shuffled_labels_give_chance(fit, train, held_out):
    shuffles = (np.random.default_rng(seed).permutation(train.labels) for seed in range(20))
    models = (fit(train=dc.data.Dataset(train.images, labels)) for labels in shuffles)
    assert np.mean([dc.evaluate(m, held_out).error for m in models]) == pytest.approx(75, abs=12)


def test_the_key_decides_the_weights(fit, model, recipe, train, gap):
    assert gap(fit(seed=1), model) > 0.1
    assert gap(dc.fit(jax.random.PRNGKey(0), recipe, train), model) == 0


def test_the_folder_holds_the_model_and_a_line_for_each_epoch(
    fit, model, gap, tmp_path, monkeypatch
):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    fit(workdir="../runs/a")
    folder = tmp_path / "runs" / "a"
    names = {
        "run.json",
        "metrics.jsonl",
        "model.json",
        "weights.safetensors",
        "training_hashes.npy",
    }
    assert {path.name for path in folder.iterdir()} == names
    lines = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    assert [(line["epoch"], line["loss"]) for line in lines] == list(enumerate(losses(model), 1))
    again = fit(workdir=folder)
    assert list(again.history) == lines  # the same timings, so it was not trained again
    assert gap(again, model) == gap(dc.load(folder), model) == 0


def test_an_interruption_at_any_write_changes_nothing(fit, model, gap, tmp_path, monkeypatch):
    write = files.write_bytes
    for allowed in range(100):
        left = iter(range(allowed))

        def write_or_stop(*arguments, left=left, **options):
            if next(left, None) is None:
                raise KeyboardInterrupt
            write(*arguments, **options)

        folder = tmp_path / str(allowed)
        with monkeypatch.context() as patch:
            patch.setattr(files, "write_bytes", write_or_stop)
            try:
                fit(workdir=folder)
                break
            except KeyboardInterrupt:
                pass
        resumed = fit(workdir=folder)
        assert (gap(resumed, model), losses(resumed)) == (0, losses(model))
        assert len((folder / "metrics.jsonl").read_text().splitlines()) == 4
    assert 8 <= allowed <= 11


def test_a_damaged_checkpoint_is_reported_and_skipped(
    fit, recipe, train, model, gap, tmp_path, capsys
):
    interrupt(recipe, train, tmp_path, epochs=3)
    _, newest = sorted((tmp_path / "checkpoints").iterdir())
    newest.write_bytes(newest.read_bytes()[:-4] + b"\x01\x02\x03\x04")
    capsys.readouterr()
    with pytest.warns(UserWarning, match=f"{newest.name} is damaged"):
        assert gap(fit(workdir=tmp_path, progress=True), model) == 0
    assert "resuming after epoch 2" in capsys.readouterr().err


def test_other_settings_are_refused_with_the_difference(fit, recipe, train, tmp_path):
    interrupt(recipe, train, tmp_path, epochs=1)
    with pytest.raises(ValueError, match=r"recipe.optimizer.rate: was 0.05, now 0.1"):
        fit(recipe.replace(optimizer=dc.SGD(0.1)), workdir=tmp_path)
    with pytest.raises(ValueError, match="data: was"):
        fit(train=train.limit(20), workdir=tmp_path)
    with pytest.raises(ValueError, match="key: was"):
        fit(seed=1, workdir=tmp_path)
    distort = dc.image.Distort(translate=0.11, rotate_degrees=11, scale=0.11, shear_degrees=11)
    other = recipe.replace(distort=distort, epochs=9)
    with pytest.raises(ValueError, match=r"\(data: was [^;]*; recipe.epochs(.*;){3} and \d more\)"):
        fit(other, train=train.limit(20), workdir=tmp_path)
    assert len(list((tmp_path / "checkpoints").iterdir())) == 1


def test_another_models_folder_is_refused(fit, model, tmp_path):
    model.save(tmp_path)
    with pytest.raises(FileExistsError, match="another folder"):
        fit(seed=1, workdir=tmp_path)


def test_divergence_names_the_step_and_frees_the_folder(fit, recipe, tmp_path):
    with pytest.raises(FloatingPointError, match="diverged at step 2"):
        fit(recipe.replace(optimizer=dc.SGD(1e6)), workdir=tmp_path)
    assert len(fit(workdir=tmp_path).history) == 4


def test_later_divergence_keeps_the_last_good_checkpoint(fit, recipe, model, gap, tmp_path):
    schedule = dc.training.Steps([1, 1e8], [1, 3])
    with pytest.raises(FloatingPointError, match="diverged at step 6"):
        fit(recipe.replace(optimizer=dc.SGD(0.01, schedule=schedule)), workdir=tmp_path)
    assert [path.name[:12] for path in (tmp_path / "checkpoints").iterdir()] == ["epoch-000001"]
    assert (tmp_path / "run.json").exists()
    assert gap(fit(workdir=tmp_path), model) == 0  # at a lower rate, as the message advises
    assert list(tmp_path.glob("diverged-1/checkpoints/epoch-000001-*"))
    with pytest.raises(ValueError, match="other settings"):
        fit(seed=1, workdir=tmp_path)


def test_only_the_first_epoch_compiles(recipe, train, held_out, monkeypatch, caplog):
    record, logged = run.Run.record, []

    def counting(self, metrics):
        logged.append(sum("Compiling" in line for line in caplog.messages))
        record(self, metrics)

    monkeypatch.setattr(run.Run, "record", counting)
    with jax.log_compiles():
        dc.fit(jax.random.key(0), recipe.replace(net="5N-4N"), train, validation=held_out)
    assert logged[0] > 0
    assert logged == logged[:1] * 4


@pytest.mark.parametrize(("count", "size"), [(50, 13), (50, 49), (50, 25), (5, 128), (1, 4)])
def test_every_example_comes_once_an_epoch(recipe, train, count, size):
    member = Member(jax.random.key(0), recipe.replace(batch_size=size))
    order = run.Run(member, train.take(slice(count))).order(epoch=1)
    assert sorted(order[order >= 0]) == list(range(count))
    assert np.ptp((order >= 0).sum(1)) <= 1
    assert (np.diff((order >= 0).astype(int)) <= 0).all()  # padding comes last


class OnDemand:
    def __init__(self, images):
        self._images, self.shape, self.dtype = images, images.shape, images.dtype

    def __len__(self):
        return len(self._images)

    def __getitem__(self, index):
        return self._images[index]


def test_streamed_data_gives_the_same_weights(fit, train, model, gap):
    pytest.importorskip("grain")
    streamed = fit(train=dc.data.Dataset(OnDemand(train.images), train.labels))
    assert gap(streamed, model) < 1e-5
    np.testing.assert_allclose(losses(streamed), losses(model), rtol=1e-5)


def test_preprocessing_ahead_equals_preprocessing_in_the_step(fit, recipe, gap, monkeypatch):
    recipe = recipe.replace(net="4N", preprocess=dc.image.Resize(4, 4))
    ahead = fit(recipe)
    with monkeypatch.context() as patch:  # the raw images would not fit; the resized ones do
        device = type("Device", (), {"memory_stats": lambda self: {"bytes_limit": 9000}})
        patch.setattr(run, "CACHE_BYTES", 10**6)
        patch.setattr(jax, "local_devices", lambda: [device()])
        data = dc.data.Dataset(np.zeros((50, 8, 8, 1), np.uint8), np.arange(50) % 4)
        assert input_pipeline.is_resident(run.Run(Member(jax.random.key(0), recipe), data))
    monkeypatch.setattr(run, "CACHE_BYTES", 0)
    assert gap(fit(recipe), ahead) < 1e-5


def test_class_names_that_are_not_utf8_are_saved(fit, train, tmp_path):
    classes = (os.fsdecode(b"caf\xe9"), "é", "=1+1", "<b>")
    fit(train=dc.data.Dataset(train.images, train.labels, classes), workdir=tmp_path)
    assert dc.load(tmp_path).classes == classes


@pytest.mark.parametrize("label", [-1, 4])
def test_a_bad_label_is_refused_with_its_index(fit, train, label):
    labels = np.where(np.arange(50) == 17, label, train.labels)
    with pytest.raises(ValueError, match=rf"labels\[17\] is {label}"):
        fit(train=dc.data.Dataset(train.images, labels, train.classes))


def test_bad_arguments_are_refused_before_training(fit, recipe, train, tmp_path):
    key = jax.random.key(0)
    for bad_key in 0, np.int64(0), jax.random.split(key):
        with pytest.raises(TypeError, match=r"jax.random.key\(0\)"):
            dc.fit(bad_key, recipe, train)
    with pytest.raises(TypeError, match=r"deepconv.Recipe"):
        fit("4N")
    with pytest.raises(TypeError, match="validation must be"):
        fit(validation=(train.images, train.labels))
    with pytest.raises(ValueError, match=r"shape \(count, 8, 8, 1\)"):
        fit(validation=dc.data.Dataset(train.images[:, :6], train.labels))
    with pytest.raises(ValueError, match="end the network with 4N"):
        fit(recipe.replace(net="10N"))
    with pytest.raises(ValueError, match="give each its own"):
        fit_members([Member(key, recipe, tmp_path)] * 2, train)
    with pytest.raises(ValueError, match="epochs must be"):
        recipe.replace(epochs=0)


def test_a_model_and_its_heirs_remember_what_they_were_trained_on(fit, train, tmp_path):
    first, second, rest = (train.take(np.arange(start, len(train), 3)) for start in range(3))
    fit(train=first).save(tmp_path / "parent")
    with pytest.warns(UserWarning, match=f"trained on {len(first)} of these {len(train)} valid"):
        heir = fit(train=second, validation=train, start=dc.load(tmp_path / "parent"))
    dc.Committee([heir, heir]).save(tmp_path / "heirs")
    seen = dc.load(tmp_path / "heirs").seen
    assert seen.covers(first).all() and seen.covers(second).all() and not seen.covers(rest).any()
