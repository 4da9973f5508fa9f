"""Hints that name the CLI options for an estimation error; `policy_core` knows no options."""

from policy_core.evaluation.errors import (
    AdaptiveLogError,
    InsufficientPageMatchesError,
    MissingPropensityError,
    PageProbabilityUnavailableError,
    SizeConditionalPropensityError,
)


def format_error_with_hint(error: Exception) -> str:
    """Return the message of `error`, followed by the hint for its type if there is one."""
    match error:
        case MissingPropensityError(granularity=granularity, column=column):
            other_column, other_granularity = (
                ("page_propensity", "page") if granularity == "cell" else ("propensity", "cell")
            )
            return (
                f"{error}. If a column contains them, pass --column {column}=NAME. "
                f"If the log has only {other_column}, use --by {other_granularity}"
            )
        case PageProbabilityUnavailableError() | InsufficientPageMatchesError():
            return f"{error}. Use --by cell"
        case SizeConditionalPropensityError():
            return (
                f"{error}. If each request fixed its page's size, pass --fixed-size; "
                "otherwise multiply each propensity by the probability of its size"
            )
        case AdaptiveLogError():
            return f"{error}. Use `sortucb evaluate`, which weights the rows by propensity"
        case _:
            return str(error)
