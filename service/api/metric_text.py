"""Prometheus's text format for the per-slot series.

prometheus-client creates several objects per sample. At 10,000 slots that takes seconds, and the
garbage collections that it triggers block the event loop.
"""

from collections.abc import Iterator, Sequence
from itertools import batched
from typing import Literal

_LINES_PER_CHUNK = 2000


class MetricFamily:
    def __init__(
        self,
        kind: Literal["counter", "gauge", "histogram"],
        name: str,
        description: str,
        label_names: Sequence[str],
    ) -> None:
        self._name = name
        self._lines = [f"# HELP {name} {description}\n# TYPE {name} {kind}\n"]
        labels = sorted(f'{label}="{{{index}}}"' for index, label in enumerate(label_names))
        self._format_labels = ",".join(labels).format

    def add_sample(self, label_values: Sequence[str], value: float) -> None:
        self._add_line("", self._encode_labels(label_values), value)

    def add_histogram(
        self, label_values: Sequence[str], buckets: Sequence[tuple[str, int]], total: float
    ) -> None:
        """`buckets` holds upper bounds with cumulative counts, and ends with "+Inf"."""
        labels = self._encode_labels(label_values)
        for bound, count in buckets:
            self._add_line("_bucket", f'le="{bound}",{labels}', count)
        self._add_line("_count", labels, buckets[-1][1])
        self._add_line("_sum", labels, total)

    def encode_chunks(self) -> Iterator[bytes]:
        for lines in batched(self._lines, _LINES_PER_CHUNK, strict=False):
            yield "".join(lines).encode()

    def _encode_labels(self, values: Sequence[str]) -> str:
        return self._format_labels(*map(_escape_label_value, values))

    def _add_line(self, suffix: str, labels: str, value: float) -> None:
        selector = labels and f"{{{labels}}}"
        self._lines.append(f"{self._name}{suffix}{selector} {float(value)}\n")


def _escape_label_value(value: str) -> str:
    return value.replace("\\", r"\\").replace("\n", r"\n").replace('"', r"\"")
