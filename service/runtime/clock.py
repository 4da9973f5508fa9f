"""The time source that is injected into serving, reporting and storage."""

import time


class Clock:
    """The system clocks. Tests override methods to control time."""

    def get_time(self) -> float:
        """Return Unix time in seconds."""
        return time.time()

    def get_time_ms(self) -> int:
        """Return Unix time in milliseconds."""
        return int(self.get_time() * 1000)

    def get_monotonic_time(self) -> float:
        """Return seconds since an arbitrary origin, for measuring intervals."""
        return time.monotonic()

    def get_thread_cpu_time(self) -> float:
        """Return the CPU seconds used by the calling thread."""
        return time.thread_time()
