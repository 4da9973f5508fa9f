import pytest

from policy_core.simulation import Conditions
from service.domain.errors import UserError
from service.simulation.command import simulate_scenario


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"runs": 0}, "runs must be a number from 1 to 10,000, not 0"),
        ({"conditions": Conditions(holdout="often")}, 'holdout must be "auto" or a number'),
        ({"conditions": Conditions(click_delay=float("nan"))}, "click_delay must be a number"),
        ({"conditions": Conditions(delay_law="normal")}, "delay_law must be exponential or pareto"),
    ],
)
def test_an_invalid_option_is_rejected_by_name(options, message):
    with pytest.raises(UserError, match=message):
        simulate_scenario("ads-20x4", **options)
