"""Request and response models. This package imports neither policy_core nor numpy."""
