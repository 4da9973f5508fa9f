"""The demo's slots. They hold the true CTRs, which the service never receives."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from itertools import permutations
from random import Random
from typing import NamedTuple, override

from policy_core.simulation import World
from service.scenario_files import load_scenario
from sortucb_client import SelectItem, SlotFields

type DemoContext = Mapping[str, str | None]


class DemoSlot(ABC):
    name: str
    definition: SlotFields
    batch_size: int
    """The number of requests in each step of the demo."""
    reported_contexts: Mapping[str, Mapping[str, str]] = frozendict({"": {}})
    """The contexts whose pages are printed, by label."""
    baseline: Sequence[str] | None = None

    def create_request(self, rng: Random) -> SelectItem:
        return {"slot": self.name}

    @abstractmethod
    def compute_ctrs(self, ads: Sequence[str], context: DemoContext) -> list[float]: ...

    @abstractmethod
    def find_best_page(self, context: DemoContext) -> Sequence[str]: ...

    def compute_revenue(self, ads: Sequence[str], context: DemoContext) -> float:
        """Return the expected revenue of the page `ads`."""
        return sum(self.compute_ctrs(ads, context))


class ScenarioSlot(DemoSlot):
    """A built-in scenario, served as the slot of the same name."""

    def __init__(self, name: str, batch_size: int, settings: SlotFields) -> None:
        self.name, self.batch_size = name, batch_size
        self._world = World(load_scenario(name))
        max_size = self._world.scenario.max_size
        self.definition = {"ads": self._world.ad_names, "max_size": max_size, **settings}

    @override
    def compute_ctrs(self, ads: Sequence[str], context: DemoContext) -> list[float]:
        return self._world.click_rates(ads)

    @override
    def find_best_page(self, context: DemoContext) -> Sequence[str]:
        return self._world.best_page()


class _SidebarAd(NamedTuple):
    value: float
    desktop_ctr: float
    phone_ctr: float


_ADS = frozendict(
    {
        "cloud-backup": _SidebarAd(1.0, 0.12, 0.05),
        "food-delivery": _SidebarAd(1.0, 0.08, 0.15),
        "houseplant": _SidebarAd(0.6, 0.05, 0.05),
        "laptop-sale": _SidebarAd(1.5, 0.12, 0.06),
        "office-chair": _SidebarAd(1.2, 0.12, 0.05),
        "puzzle-game": _SidebarAd(0.8, 0.07, 0.20),
        "trail-shoes": _SidebarAd(1.0, 0.06, 0.06),
        "travel-mug": _SidebarAd(0.5, 0.04, 0.04),
    }
)
_DESKTOP_SIZE_MULTIPLIERS = 1.0, 0.92, 0.85, 0.6
_PHONE_SIZE_MULTIPLIERS = 1.0, 0.85, 0.55, 0.38
_POSITION_MULTIPLIERS = 1.0, 0.85, 0.75, 0.7
_DEVICES, _BROWSERS = ("desktop", "phone"), ("chrome", "firefox", "safari")
_USER_COUNT, _BASELINE_SIZE = 10_000, 3


class SidebarSlot(DemoSlot):
    """`device` changes the best ads and the best size. `browser` has no effect.

    The baseline is the top three ads by true revenue per impression over all devices.
    """

    def __init__(self) -> None:
        self.name, self.batch_size = "article/sidebar", 100
        self.definition = {
            "ads": [{"id": name, "value": ad.value} for name, ad in _ADS.items()],
            "max_size": len(_POSITION_MULTIPLIERS),
            "context_features": ["device", "browser"],
        }
        self.reported_contexts = {device: {"device": device} for device in _DEVICES}
        revenues = {name: ad.value * (ad.desktop_ctr + ad.phone_ctr) for name, ad in _ADS.items()}
        self.baseline = sorted(_ADS, key=revenues.__getitem__, reverse=True)[:_BASELINE_SIZE]

    @override
    def create_request(self, rng: Random) -> SelectItem:
        user = rng.randrange(_USER_COUNT)
        device, browser = _DEVICES[user % len(_DEVICES)], _BROWSERS[user % len(_BROWSERS)]
        return {
            "slot": self.name,
            "context": {"device": device, "browser": browser},
            "baseline": self.baseline,
            "unit_id": f"user-{user}",
        }

    @override
    def compute_ctrs(self, ads: Sequence[str], context: DemoContext) -> list[float]:
        is_phone = context["device"] == "phone"
        size_multipliers = _PHONE_SIZE_MULTIPLIERS if is_phone else _DESKTOP_SIZE_MULTIPLIERS
        return [
            (_ADS[ad].phone_ctr if is_phone else _ADS[ad].desktop_ctr)
            * size_multipliers[len(ads) - 1]
            * _POSITION_MULTIPLIERS[position]
            for position, ad in enumerate(ads)
        ]

    @override
    def compute_revenue(self, ads: Sequence[str], context: DemoContext) -> float:
        ctrs = self.compute_ctrs(ads, context)
        return sum(_ADS[ad].value * ctr for ad, ctr in zip(ads, ctrs, strict=True))

    @override
    def find_best_page(self, context: DemoContext) -> Sequence[str]:
        sizes = range(1, self.definition["max_size"] + 1)
        pages = (page for size in sizes for page in permutations(_ADS, size))
        return max(pages, key=lambda page: self.compute_revenue(page, context))


def create_demo_slots() -> list[DemoSlot]:
    return [
        SidebarSlot(),
        ScenarioSlot("kdd-search-ads", 40, {}),
        ScenarioSlot("paper-5x3", 60, {"policy": "sortucb", "horizon": 20_000}),
    ]
