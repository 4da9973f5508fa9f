import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from policy_core.actions.packed_scores import pack_scores, unpack_indices, unpack_scores

float32_values = st.floats(width=32, allow_nan=False, allow_infinity=False)


@given(st.lists(float32_values, min_size=1))
def test_sorting_packed_scores_ranks_indices_and_preserves_float32_scores(scores):
    packed = np.sort(pack_scores(np.array(scores), axis=0))
    indices = unpack_indices(packed, len(scores)).tolist()
    assert sorted(indices) == list(range(len(scores)))
    assert unpack_scores(packed).tolist() == sorted(scores) == [scores[index] for index in indices]
