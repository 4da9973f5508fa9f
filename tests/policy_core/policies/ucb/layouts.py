"""Layouts for the tests of SortUCB-SD, as one list of pages per class."""

from dataclasses import replace

from policy_core.domain.catalog import Catalog, Page, Pages

PAPER_TABLE_1 = [
    [(1, 2), (2, 3), (1, 3), (4,)],
    [(1, 2, 3), (2, 3, 4), (5,)],
    [(1, 5), (4, 5), (3, 5), (2,)],
    [(1, 2, 3, 4), (1, 2, 3, 5), (1, 4, 5), (2, 3, 5)],
]


def build_pages(pages_by_class):
    layouts = tuple(
        Page(ads, page_class)
        for page_class, pages in enumerate(pages_by_class, start=1)
        for ads in pages
    )
    catalog = replace(Catalog.from_ad_count(1, 4), layouts=layouts)
    return Pages(catalog.layout_ads, catalog.layout_classes)
