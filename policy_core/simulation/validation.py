"""Consistency checks between the fields of a scenario."""

from collections.abc import Iterable, Mapping

from policy_core.planning.request_validation import find_rule_conflict
from policy_core.simulation.environment import World
from policy_core.simulation.scenario import MAX_ADS, AdCtrs, Scenario

MAX_LAYOUT_CLASSES = 100
MAX_EFFECT_ENTRIES = 20_000_000


def validate_scenario(scenario: Scenario) -> None:
    """Raise `ValueError`, with the path of the field, at the first inconsistency."""
    _validate_sizes(scenario)
    _validate_events(scenario)
    _validate_ad_references(scenario)
    _validate_layouts(scenario)
    _validate_ctrs(scenario, "ads", scenario.ads)
    for index, event in enumerate(scenario.events):
        _validate_ctrs(scenario, f"events.{index}.ads", event.ads)
    _validate_effects(scenario)
    _validate_page_rules(scenario)


def _check_field(is_valid: bool, field: str, message: str) -> None:
    if not is_valid:
        raise ValueError(f"{field}: {message}")


def _validate_sizes(scenario: Scenario) -> None:
    _check_field(scenario.min_size <= scenario.max_size, "min_size", "is above max_size")
    for index, kind in enumerate(scenario.requests):
        field = f"requests.{index}.min_size"
        _check_field(kind.min_size <= kind.max_size, field, "is above max_size")
    _check_field(
        [len(row) for row in scenario.weights_by_size] == list(range(1, scenario.max_size + 1)),
        "position_weights",
        f"needs a list for each size from 1 to {scenario.max_size}, with one weight per position",
    )


def _validate_events(scenario: Scenario) -> None:
    active_names, previous_round = set(scenario.ads), 0
    for index, event in enumerate(scenario.events):
        message = f"must be after the previous event's round, {previous_round}"
        _check_field(event.round > previous_round, f"events.{index}.round", message)
        _validate_ad_names(f"events.{index}.remove", event.remove, active_names)
        active_names = (active_names | set(event.ads)) - set(event.remove)
        previous_round = event.round
    message = f"increase the ad count to more than {MAX_ADS}"
    _check_field(len(scenario.ad_names) <= MAX_ADS, "events", message)


def _validate_ad_references(scenario: Scenario) -> None:
    known_names = set(scenario.ad_names)
    _validate_ad_names("values", scenario.values, known_names)
    _validate_ad_names("groups", scenario.groups, known_names)
    for index, effect in enumerate(scenario.effects):
        _validate_ad_names(f"effects.{index}.ad_multipliers", effect.ad_multipliers, known_names)
    for index, kind in enumerate(scenario.requests):
        _validate_ad_names(f"requests.{index}.candidates", kind.candidates or [], known_names)
        _validate_ad_names(f"requests.{index}.exclude", kind.exclude, known_names)
        _validate_ad_names(f"requests.{index}.pinned", kind.pinned, set(scenario.ads))
        _validate_ad_names(f"requests.{index}.bid_multipliers", kind.bid_multipliers, known_names)
    for index, layout in enumerate(scenario.layouts or []):
        _validate_ad_names(f"layouts.{index}.ads", layout.ads, known_names)


def _validate_ad_names(field: str, names: Iterable[str], known_names: set[str]) -> None:
    for name in names:
        _check_field(name in known_names, field, f"there is no ad {name!r}")


def _validate_effects(scenario: Scenario) -> None:
    entry_count = len(scenario.effects) * len(scenario.ad_names)
    message = f"their number times the number of ads exceeds {MAX_EFFECT_ENTRIES:,}"
    _check_field(entry_count <= MAX_EFFECT_ENTRIES, "effects", message)
    for index, effect in enumerate(scenario.effects):
        for feature, value in effect.when.items():
            field = f"effects.{index}.when"
            _check_field(feature in scenario.context, field, f"context has no feature {feature!r}")
            message = f"feature {feature!r} has no value {value!r}"
            _check_field(value in scenario.context[feature], field, message)
        multipliers = effect.size_multipliers
        _check_field(
            multipliers is None or len(multipliers) == scenario.max_size,
            f"effects.{index}.size_multipliers",
            f"needs one multiplier for each size from 1 to {scenario.max_size}",
        )


def _validate_page_rules(scenario: Scenario) -> None:
    if not (scenario.max_per_group or any(kind.pinned for kind in scenario.requests)):
        return
    for round_count in (0, *(event.round for event in scenario.events if event.remove)):
        world = World(scenario, round_count)
        for index, request in enumerate(world.requests):
            if reason := find_rule_conflict(world.catalog, request):
                suffix = f" (from round {round_count})" if round_count else ""
                raise ValueError(f"requests.{index}: {reason}{suffix}")


def _validate_layouts(scenario: Scenario) -> None:
    message = f"have more than {MAX_LAYOUT_CLASSES} classes"
    _check_field(len(scenario.class_names) <= MAX_LAYOUT_CLASSES, "layouts", message)
    earlier_layouts = set()
    for index, layout in enumerate(scenario.layouts or []):
        field, ads = f"layouts.{index}.ads", tuple(layout.ads)
        has_valid_size = scenario.min_size <= len(ads) <= scenario.max_size
        _check_field(has_valid_size, field, "is not within min_size and max_size")
        _check_field(len(set(ads)) == len(ads), field, "contains an ad twice")
        _check_field(ads not in earlier_layouts, field, "repeats an earlier layout")
        earlier_layouts.add(ads)


def _validate_ctrs(scenario: Scenario, field: str, ctrs_by_ad: Mapping[str, AdCtrs]) -> None:
    max_multiplier = max(kind.click_multiplier for kind in scenario.requests)
    max_multiplier *= 1 + scenario.swing.amplitude if scenario.swing else 1
    max_weights = [max(row) for row in scenario.weights_by_size]
    for name, ctrs in ctrs_by_ad.items():
        ad_field = f"{field}.{name}"
        page_ctrs = _list_page_ctrs(scenario, ad_field, name, ctrs)
        weighted_ctrs = (ctr * max_weights[size - 1] for size, ctr in page_ctrs)
        max_ctr = max_multiplier * max(weighted_ctrs, default=0)
        message = f"weights and multipliers raise a click rate to {max_ctr:g}, above 1"
        _check_field(max_ctr <= 1, ad_field, message)


def _list_page_ctrs(
    scenario: Scenario, field: str, name: str, ctrs: AdCtrs
) -> list[tuple[int, float]]:
    """Return (size, CTR) for each page that can contain the ad. Raise if a CTR is missing."""
    if isinstance(ctrs, list):
        message = f"has {len(ctrs)} click rates, not max_size {scenario.max_size}"
        _check_field(len(ctrs) == scenario.max_size, field, message)
        return list(enumerate(ctrs, start=1))
    _check_field(bool(scenario.layouts), field, "click rates by class need layouts")
    if unknown_classes := ctrs.keys() - scenario.class_names:
        raise ValueError(f"{field}: no layout has class {min(unknown_classes)!r}")
    layouts = [layout for layout in scenario.layouts or [] if name in layout.ads]
    if missing_classes := {layout.class_name for layout in layouts} - ctrs.keys():
        raise ValueError(f"{field}: needs a click rate for class {min(missing_classes)!r}")
    return [(len(layout.ads), ctrs[layout.class_name]) for layout in layouts]
