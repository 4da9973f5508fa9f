from hypothesis import given
from hypothesis import strategies as st

from policy_core.actions import get_action_space, get_feasible_actions
from policy_core.domain.cells import Stratum, encode_cell_key
from tests.policy_core.builders import catalogs, enumerate_feasible_pages, requests, unpack_pages


@given(catalogs(), st.data())
def test_enumerated_cells_are_sorted_and_cover_every_feasible_page(catalog, data):
    strata = [Stratum(), Stratum(segment_index=4000, group_index=5)]
    action_space = get_action_space(catalog)
    cells = action_space.enumerate_cells(strata)
    keys = cells.keys.tolist()
    assert keys == sorted(set(keys))
    class_index_by_key = dict(zip(keys, action_space.get_class_indices(cells), strict=True))
    for ads, page_class in enumerate_feasible_pages(catalog, data.draw(requests(catalog))):
        for position, ad in enumerate(ads):
            for stratum in strata:
                key = encode_cell_key(ad, page_class, len(ads), position, stratum.key)
                assert class_index_by_key[key] == (page_class or len(ads)) - 1


@given(catalogs(features=("layouts", "empty_page")), st.data())
def test_enumerated_uniform_layouts_are_the_feasible_pages(catalog, data):
    request = data.draw(requests(catalog))
    pages = get_feasible_actions(catalog, request).enumerate_uniform_pages()
    assert unpack_pages(pages) == enumerate_feasible_pages(catalog, request)
