"""Statistics computed from a slot's counts, independently of the policy that collected them."""
