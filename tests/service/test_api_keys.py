"""Reading and validating the API keys."""

import pytest

from service.api_keys import ApiKeys
from service.domain.errors import UserError


def test_key_with_a_comma_is_one_key_and_a_blank_key_is_unset():
    environment = {"SORTUCB_ADMIN_KEY": " a,b\n", "SORTUCB_ADMIN_KEY_SECONDARY": " "}
    assert ApiKeys.from_environment(environment) == ApiKeys(admin=("a,b",))


@pytest.mark.parametrize(
    ("keys", "expected_message"),
    [
        (ApiKeys(read=("r",)), "set SORTUCB_ADMIN_KEY"),
        (ApiKeys(admin=("a", "r"), read=("r",)), "ADMIN_KEY and SORTUCB_READ_KEY must differ"),
        (ApiKeys(("s", "r"), ("a",), ("r",)), "API_KEY and SORTUCB_READ_KEY must differ"),
    ],
)
def test_read_key_that_could_write_is_rejected(keys, expected_message):
    with pytest.raises(UserError, match=expected_message):
        keys.validate_for_host("127.0.0.1")
