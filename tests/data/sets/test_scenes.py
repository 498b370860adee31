import numpy as np

from deepconv.data.sets import scenes


def test_rendered_scenes_repeat_and_give_each_object_one_class():
    first, second = scenes.render(3, seed=0), scenes.render(3, seed=0)
    assert (first.fingerprint, first.source) == (second.fingerprint, "Rendered scenes")
    assert np.unique(first.labels).tolist() == [0, 1, 2]
    for labels, instances in zip(first.labels, first.instances, strict=True):
        assert len(np.unique(3 * instances + labels)) == len(np.unique(instances))
