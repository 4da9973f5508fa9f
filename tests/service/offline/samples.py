"""A small uniform log whose estimates have closed-form values."""

from itertools import permutations, product

import numpy as np
import pandas as pd

HEADER = ("decision_id", "ad", "size", "position", "click", "propensity", "page_propensity")
CLICKS_PER_TEN_IMPRESSIONS = {"007": 5, "7": 3, "#sale": 1, "é,ß": 0}
ADS = tuple(CLICKS_PER_TEN_IMPRESSIONS)


def _generate_rows():
    """Yield pages of 1 or 2 of the 4 ads, at exactly the uniform distribution's frequencies."""
    pages = [*permutations(ADS, 1)] * 3 + [*permutations(ADS, 2)]
    for decision_index, (repetition, page) in enumerate(product(range(10), pages)):
        page_propensity = 1 / 8 if len(page) == 1 else 1 / 24
        for position, ad in enumerate(page, start=1):
            click = int(repetition < CLICKS_PER_TEN_IMPRESSIONS[ad])
            yield f"d{decision_index}", ad, len(page), position, click, 0.125, page_propensity


ROWS = [HEADER, *_generate_rows()]


def format_csv(rows, delimiter=",", line_ending="\n"):
    def format_value(value):
        return f'"{value}"' if delimiter in str(value) else str(value)

    return "".join(delimiter.join(map(format_value, row)) + line_ending for row in rows)


def map_column(field, transform, rows=ROWS):
    index = HEADER.index(field)
    return [
        rows[0],
        *((*row[:index], transform(row[index]), *row[index + 1 :]) for row in rows[1:]),
    ]


def replace_value(row_index, field, value):
    return [
        *ROWS[:row_index],
        map_column(field, lambda _: value)[row_index],
        *ROWS[row_index + 1 :],
    ]


def drop_columns(*fields, rows=ROWS):
    return [
        [value for field, value in zip(HEADER, row, strict=True) if field not in fields]
        for row in rows
    ]


def build_device_log(row_count=30_000):
    """Uniform pages of one ad. The CTR is 0.3 for a on phones and b on desktops, and else 0.1."""
    rng = np.random.default_rng(0)
    ad, device = rng.choice(list("abc"), row_count), rng.choice(["phone", "desktop"], row_count)
    ctr = np.where(ad == np.where(device == "phone", "a", "b"), 0.3, 0.1)
    columns = {"ad": ad, "device": device, "color": rng.choice(["red", "blue", ""], row_count)}
    return pd.DataFrame(columns | {"click": 1 * (rng.random(row_count) < ctr), "propensity": 1 / 3})
