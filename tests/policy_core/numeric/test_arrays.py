import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from policy_core.numeric.arrays import find_key_indices, look_up_by_key, reindex_by_key

key_arrays = st.sets(st.integers(-2, 9)).map(lambda keys: np.array(sorted(keys), dtype=np.int64))


@given(key_arrays, key_arrays)
def test_sorted_key_lookup_matches_a_dict(query_keys, sorted_keys):
    index_by_key = {key: index for index, key in enumerate(sorted_keys)}
    expected_indices = [index_by_key.get(key, len(sorted_keys)) for key in query_keys]
    assert find_key_indices(query_keys, sorted_keys).tolist() == expected_indices

    values = 10.0 * sorted_keys[None]
    expected_values = [[10 * key if key in index_by_key else 0.5 for key in query_keys]]
    assert look_up_by_key(query_keys, sorted_keys, values, 0.5).tolist() == expected_values
    assert reindex_by_key(values, sorted_keys, query_keys, 0.5).tolist() == expected_values
