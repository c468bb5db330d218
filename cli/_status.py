"""What the command's exit status means."""

import enum


class Status(enum.IntEnum):
    """The exit statuses."""

    FINE = 0
    FAILED = 1  # The check failed: damaged data, or a regression.
    UNUSABLE = 2  # Wrong usage, or input that cannot be used.
    DEVICE_FAILED = 3  # The device or the runtime failed.
    UNDECIDED = 4  # A benchmark comparison was inconclusive.
