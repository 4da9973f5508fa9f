"""One ad of a slot."""

from typing import Any, Literal, NamedTuple, Self

from policy_core.domain.ad_numbering import PLACEHOLDER_NUMBER
from service.schemas.slots import AdSettings

type AdStatus = Literal["active", "paused", "removed"]


class Ad(NamedTuple):
    name: str
    value: float
    status: AdStatus
    group: str | None = None
    number: int | None = None
    """Permanent. None for an ad that has not been saved."""
    is_automatic: bool = False
    """A request added the ad, so it is removed when it has long been unseen."""

    @property
    def settings(self) -> AdSettings:
        return AdSettings(value=self.value, paused=self.status == "paused", group=self.group)

    def apply_settings(self, settings: AdSettings) -> Self:
        """Return the ad with `settings`. An automatic ad that they change becomes permanent."""
        status: AdStatus = "paused" if settings.paused else "active"
        ad = self._replace(value=settings.value, status=status, group=settings.group)
        return self if ad == self else ad._replace(is_automatic=False)

    def to_dict(self) -> dict[str, Any]:
        fields = {"id": self.name, "value": self.value, "paused": self.status == "paused"}
        return fields if self.group is None else fields | {"group": self.group}


RETIRED_ADS_PLACEHOLDER = Ad("", 1.0, "removed", number=PLACEHOLDER_NUMBER)
"""Stands for all retired ads. No other ad has an empty name."""
