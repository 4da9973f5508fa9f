"""The API keys of one installation."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from ipaddress import ip_address
from itertools import combinations
from typing import Self

from service.domain.errors import UserError

_VARIABLE_NAMES = "SORTUCB_API_KEY", "SORTUCB_ADMIN_KEY", "SORTUCB_READ_KEY"


@dataclass(frozen=True)
class ApiKeys:
    """The valid keys of each role. A role has two keys during a rotation."""

    serving: tuple[str, ...] = field(default=(), repr=False)
    admin: tuple[str, ...] = field(default=(), repr=False)
    read: tuple[str, ...] = field(default=(), repr=False)

    @classmethod
    def from_environment(cls, environment: Mapping[str, str]) -> Self:
        """Read each of `_VARIABLE_NAMES`, and the same name with the suffix `_SECONDARY`."""

        def read_keys(name: str) -> tuple[str, ...]:
            keys = (environment.get(name + suffix, "").strip() for suffix in ("", "_SECONDARY"))
            return tuple(filter(None, keys))

        return cls(*map(read_keys, _VARIABLE_NAMES))

    def validate_for_host(self, host: str) -> None:
        """Raise UserError if these keys are unsafe for a listener on `host`.

        A route without a key is unauthenticated, so it may be served on loopback only.
        """
        if (self.serving or self.read) and not self.admin:
            raise UserError("set SORTUCB_ADMIN_KEY too, or the admin routes are unauthenticated")
        roles = zip(_VARIABLE_NAMES, (self.serving, self.admin, self.read), strict=True)
        for (name, keys), (other_name, other_keys) in combinations(roles, 2):
            if set(keys) & set(other_keys):
                raise UserError(f"{name} and {other_name} must differ")
        if not self.serving and not is_loopback(host):
            raise UserError(f"to listen on {host!r}, set SORTUCB_API_KEY and SORTUCB_ADMIN_KEY")


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
