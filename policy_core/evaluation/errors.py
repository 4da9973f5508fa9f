"""Errors of offline evaluation. A subclass marks a cause that the caller can suggest a fix for."""


class EstimationError(Exception):
    """The log cannot support the requested estimate."""


class MissingPropensityError(EstimationError):
    """The log has no propensity column for the requested granularity."""

    def __init__(self, granularity: str) -> None:
        self.granularity = granularity
        self.column = "page_propensity" if granularity == "page" else "propensity"
        super().__init__(
            f"the log has no propensities by {granularity} (no {self.column} column), "
            "so the value of other pages cannot be estimated"
        )


class SizeConditionalPropensityError(EstimationError):
    """The propensities omit the probability of the page's size."""


class PageProbabilityUnavailableError(EstimationError):
    """The target specifies cell probabilities only, and the log is aggregated by page."""


class InsufficientPageMatchesError(EstimationError):
    """Rejection replay would accept too few decisions."""


class AdaptiveLogError(EstimationError):
    """An adaptive policy selected every row, so replay would be biased."""
