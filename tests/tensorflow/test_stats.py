import pytest

from tests.tensorflow.data import numbered


@pytest.mark.parametrize(("options", "elements"), [({"batch_size": 8, "shuffle": True}, 13), ({}, 100)])
def test_stats_count_the_elements_and_bytes_of_each_pass(options, elements):
    dataset = numbered(100).to_tensorflow(**options)
    for made in (dataset, dataset.prefetch(2)):
        assert len(list(made)) == elements
        stats = dataset.stats(reset=True)
        assert (stats["batches"], stats["bytes_read"]) == (elements, 100 * (4096 + 8))
        assert 0 < stats["waiting"] < 1
