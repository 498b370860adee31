"""Distillation, against a loss computed by hand from the teacher's `predict`."""

import dataclasses

import jax
import numpy as np
import pytest
import scipy.special

import deepconv as dc
from deepconv.image import Distort, Pad, Views
from deepconv.image.matching import matching
from deepconv.training import Member, step
from deepconv.training.runs.run import Run


@dataclasses.dataclass(frozen=True)
class Negated(dc.image.Step):
    def apply(self, images):
        return -images


def linear(seed, size=8, classes="0123", **fields):
    rng = np.random.default_rng(seed)
    kernel = rng.normal(0, 0.5, (size * size, len(classes))).astype("f4")
    params = {"output": {"kernel": kernel, "bias": np.zeros(len(classes), "f4")}}
    return dc.Model(f"{len(classes)}N", {"params": params}, (8, 8, 1), tuple(classes), **fields)


def first_loss(fit, start, **fields):
    recipe = dc.Recipe("4N", optimizer=dc.SGD(0.1), epochs=1, precision="float32", **fields)
    return fit(recipe, start=start).history[0]["loss"]


def test_the_loss_of_a_committee_with_its_own_inputs_and_classes(fit, train):
    members = [
        linear(1, 10, "3x102", preprocess=[Pad(10)], temperature=1.5),
        linear(2, 5, "3x102", views=Views(crop=5)),
    ]
    teacher, student = dc.Committee(members, temperature=0.8), linear(0)
    found = first_loss(fit, student, teacher=teacher, teacher_temperature=3, teacher_weight=0.7)
    logs = np.log(student.predict(train.images))
    wanted = scipy.special.softmax(np.log(teacher.predict(train.images)[:, [3, 2, 4, 0]]) / 3, 1)
    soft = scipy.special.rel_entr(wanted, scipy.special.softmax(logs / 3, 1)).sum(1)
    expected = 0.3 * -logs[range(50), train.labels] + 0.7 * 3**2 * soft
    assert found == pytest.approx(expected.mean(), rel=1e-4)


def test_the_teacher_sees_the_students_distortions_and_mix(fit):
    """It computes the student's function from other inputs, so that any difference is a loss."""
    student = linear(0, 6, views=Views(crop=6))
    negated = jax.tree.map(np.negative, student.variables)
    twin = dataclasses.replace(student, variables=negated, preprocess=[Negated()])
    distort = Distort(rotate_degrees=30, flip=True, crop=6)
    fields = {"distort": distort, "mixup": 5, "teacher_weight": 1}
    assert first_loss(fit, student, teacher=twin, **fields) == pytest.approx(0, abs=1e-5)


def test_what_the_teacher_has_seen_is_never_held_out(fit, model, train, held_out):
    new = held_out.take(np.arange(16))
    recipe = dc.Recipe("4N", optimizer=dc.SGD(0.1), epochs=1, teacher=model)
    assert fit(recipe, new).seen.covers(train).all()
    both = dc.data.Dataset(np.vstack([train.images, new.images]), [*train.labels, *new.labels])
    folds = dc.training.cross_validate(jax.random.key(0), recipe, both, folds=2, progress=False)
    assert len(folds.held_out) == len(new)
    assert not model.seen.covers(folds.held_out).any()


def test_matching_distortions_of_another_size_or_crop():
    key, images = jax.random.key(0), np.random.default_rng(0).random((16, 8, 8, 1), "f4")
    leader = Distort(flip=True, quarter_turns=True)
    led = leader(key, images)
    np.testing.assert_array_equal(
        matching(leader, images.shape, crop=4)(key, images), led[:, 2:6, 2:6]
    )
    cropping = dataclasses.replace(leader, crop=8)
    larger = matching(cropping, images.shape, crop=None)(key, np.asarray(Pad(10)(images)))
    np.testing.assert_array_equal(larger[:, 1:9, 1:9], cropping(key, images))


def test_a_teachers_weights_are_an_argument_and_identify_the_run(train, tmp_path):
    def run_of(teacher):
        return Run(Member(jax.random.key(0), dc.Recipe("4N", teacher=teacher)), train)

    def program_text(run):
        batch = train.images, train.labels, np.ones(50, "f4"), run.teacher_variables
        update = jax.jit(lambda *arguments: step.update(run.program, *arguments))
        return update.lower(run.begin(), *batch).as_text()

    linear(1).save(tmp_path)
    first, stored, second = run_of(linear(1)), run_of(tmp_path), run_of(linear(2))
    assert first.identity == stored.identity != second.identity
    assert first.program == stored.program != second.program
    assert first.identity != run_of(linear(1, preprocess=[Negated()])).identity
    assert program_text(first) == program_text(second)
    plain = run_of(None)
    assert len(first.pack(first.begin())) == len(plain.pack(plain.begin()))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"teacher": linear(0, classes="abc3")}, "lacks 3 of the data's classes"),
        ({"teacher": dataclasses.replace(linear(0), input_shape=(4, 16, 1))}, "must take the"),
        ({"teacher": linear(0), "task": dc.tasks.Segment()}, "recipe's task is Segment"),
        ({"teacher": linear(0, task=dc.tasks.Reconstruct())}, "teacher's task is Reconstruct"),
    ],
)
def test_a_teacher_that_does_not_fit_is_refused(fit, fields, message):
    with pytest.raises(ValueError, match=message):
        fit(dc.Recipe("4N", **fields))
