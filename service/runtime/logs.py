"""The log format of the service's processes."""

import logging

_ROOT_LOGGER_NAME = "service"


def configure_logging(level: int) -> None:
    """Log the service's records from `level` up to stderr. Repeated calls add no handler."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(processName)s: %(message)s")
    logging.getLogger(_ROOT_LOGGER_NAME).setLevel(level)


def get_log_level() -> int:
    return logging.getLogger(_ROOT_LOGGER_NAME).getEffectiveLevel()
