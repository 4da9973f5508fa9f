import pytest

from tests.service.offline.samples import ROWS, format_csv
from tests.service.offline.slots import (
    CTR_BY_AD,
    send_traffic,
)


@pytest.fixture
def file_factory(tmp_path):
    def write_file(content, name="log.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_file


@pytest.fixture
def log_path(file_factory):
    return file_factory(format_csv(ROWS), "sample.csv")


@pytest.fixture(scope="module")
def mixed_selections(service):
    """Selections with empty pages, eligibility, ad values, catalog updates and `shown`."""
    ads = [{"id": ad, "value": 2.0 if ad == "007" else 1.0} for ad in CTR_BY_AD]
    settings = {"max_size": 2, "min_size": 0, "holdout": 0.5, "cost_per_ad": 0.05}
    service.put_slot("/mixed", ads=ads[:3], **settings)
    selections = send_traffic(service, "/mixed", [{}, {"max_size": 1}, {"exclude": ["007"]}] * 100)
    service.put_slot("/mixed", ads=[*ads[::2], ads[3], {"id": "007", "value": 3.0}], **settings)
    selections += send_traffic(
        service, "/mixed", [{}, {"candidates": ["=1+1", " 7,é"]}] * 150, seed=1
    )
    voided, truncated = [selection for selection in selections if len(selection["ads"]) == 2][:2]
    service.send_feedback(voided, shown=[]).raise_for_status()
    service.send_feedback(truncated, shown=truncated["ads"][1:]).raise_for_status()
    return selections
