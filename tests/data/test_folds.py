import numpy as np
import pytest

from dubito.data.stratify import deal_folds


@pytest.mark.parametrize("patients", [2, 5, 11, 60])
@pytest.mark.parametrize("seed", [None, 3])
def test_folds_never_part_a_patient_and_share_out_each_class(patients, seed):
    random = np.random.default_rng(patients)
    units = random.permutation(np.repeat(7 * np.arange(patients), random.integers(1, 9, patients)))
    labels = units % 2
    folds = deal_folds(labels, units, 3, seed)
    assert all(len(set(folds[units == unit])) == 1 for unit in set(units))
    for label in (0, 1):
        counts = [len(set(units[(labels == label) & (folds == fold)])) for fold in range(3)]
        assert max(counts) - min(counts) <= 1
