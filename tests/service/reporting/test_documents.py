"""`reports_v1.json` holds the documents that release 0.1.0 stored at each of the four steps."""

import json
from base64 import b64decode
from pathlib import Path

import msgspec
import numpy as np
import pytest

from policy_core.actions import get_action_space
from policy_core.analysis.sampled_regret import SampledDecision, StratumSample
from policy_core.domain.catalog import Page
from policy_core.domain.cells import HOLDOUT_GROUP, Segment, Stratum
from policy_core.domain.counts import Counts
from policy_core.domain.request import Request
from policy_core.planning.state import StateError, UnknownFormatError, decode_state, encode_state
from service.domain.counter_snapshot import CounterSnapshot
from service.domain.slot import Slot
from service.reporting.documents import REPORT_STATE_SCHEMA, parse_summary, serialize_report
from service.reporting.report_builder import build_report
from service.reporting.report_inputs import ReportInputs
from service.runtime.clock import Clock
from service.schemas.slots import SlotDefinition
from service.storage.sql.documents import Document

RELEASED_REPORTS = json.loads(Path(__file__).with_name("reports_v1.json").read_text())
CTRS = np.array([[0.3, 0.1], [0.2, 0.2], [0.05, 0.02]])  # [ads, sizes]
STRATA = (
    Stratum(),
    Stratum(group_index=HOLDOUT_GROUP),
    Stratum.from_segment(Segment(restricted=True)),
)


class FixedClock(Clock):
    def __init__(self, now):
        self.now = now

    def get_time(self):
        return self.now


def load_released_document(step, kind):
    report = RELEASED_REPORTS[step]
    return Document(step + 1, report["summary"], b64decode(report[kind]))


def load_report_state(document):
    return REPORT_STATE_SCHEMA.load(decode_state(document.body))


def build_step_report(step, previous_document):
    """Step 1 changes `holdout` and `cost_per_ad`. Steps are 100 s apart."""
    changes = {"holdout": 0.1, "cost_per_ad": 0.01} if step else {"holdout": 0.5}
    definition = SlotDefinition(ads=["a", "b", "c"], max_size=2, feedback_window_s=60, **changes)
    slot = Slot(1, "home", step + 1, definition.settings).apply_definition(definition)
    cells, impressions = get_action_space(slot.catalog).enumerate_cells(STRATA), 1000 * (step + 1)
    clicks = (impressions * CTRS[cells.ad, cells.size - 1]).round().astype(np.int64)
    decisions = dict.fromkeys(STRATA, 6 * impressions)
    snapshot = CounterSnapshot(
        Counts(cells, np.full(len(cells), impressions), clicks, decisions), {}
    )
    decisions = [SampledDecision(Request(exclude=(0,)), Page((2,)))]
    sample = StratumSample(6000 * step if step > 1 else 0, 6 * impressions, decisions)
    inputs = ReportInputs(samples=[sample] if step else [])
    clock = FixedClock(1000.0 + 100 * step)
    return build_report(slot, snapshot, previous_document, inputs, clock)


@pytest.mark.parametrize("step", range(4))
def test_migrated_report_keeps_its_summary_and_regret(step):
    document = load_released_document(step, "report")
    added_fields = {"version": 2, "revenue": None, "experiment": None, "is_complete": False}
    assert msgspec.to_builtins(parse_summary(document.summary)) == document.summary | added_fields
    assert load_report_state(document).regret.total_regret == document.summary["estimated_regret"]


@pytest.mark.parametrize("step", range(4))
def test_successor_of_a_migrated_report_matches_the_released_successor(step):
    update = build_step_report(step, load_released_document(step - 1, "report") if step else None)
    expected_document = load_released_document(step, "report")
    state, expected = (
        load_report_state(update.report_document),
        load_report_state(expected_document),
    )
    assert state.regret.catalog == expected.regret.catalog
    assert encode_state({"baseline": state.regret.baseline}) == encode_state(
        {"baseline": expected.regret.baseline}
    )
    # The release applied step 1's new cost to the 12,000 earlier decisions of its sample.
    expected_regret = expected.regret.total_regret + 12_000 * 0.01 * (step == 1)
    assert state.regret.total_regret == pytest.approx(expected_regret, rel=0.01)
    expected_summary = parse_summary(expected_document.summary)
    for field in ("best_page", "first_computed_at_ms", "snapshot_at_ms"):
        assert getattr(update.summary, field) == getattr(expected_summary, field)
    assert update.report_document.version == expected_document.version


def test_migrated_details_keep_their_values_under_the_current_keys():
    document = load_released_document(3, "details")
    stored, report = decode_state(document.body), serialize_report(document)
    assert report.keys() == serialize_report(build_step_report(3, None).details_document).keys()
    assert (report["ranking"], report["best_net_reward"]) == (
        stored["ranking"],
        stored["best_worth"],
    )
    assert report["classes"][1]["position_multipliers"] == stored["classes"][1]["positions"]
    assert list(report["reversal"].values()) == list(stored["reversal"].values())
    assert (report["has_prices"], report["active_ad_count"], report["at"]) == (True, 3, 1_300_000)


def test_unknown_version_1_key_is_rejected():
    data = decode_state(load_released_document(3, "report").body)
    data["ledger"]["unexpected_key"] = 1
    with pytest.raises(StateError, match="unexpected_key"):
        REPORT_STATE_SCHEMA.load(data)


def test_summary_from_a_later_release_is_rejected():
    with pytest.raises(UnknownFormatError, match="version 3"):
        parse_summary(RELEASED_REPORTS[0]["summary"] | {"version": 3})
