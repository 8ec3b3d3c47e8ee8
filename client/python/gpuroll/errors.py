"""What the client raises. Each exception's text is a sentence for people."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .messages import FitReply


class Error(Exception):
    """The base of all the others."""


class Invalid(Error, ValueError):
    """The call is wrong, so repeating it cannot help."""


class BadSettings(Invalid):
    """A settings file, an address or a key's file is wrong."""


class NotFound(Error):
    """What the request names does not exist."""


class Refused(Error):
    """The aggregator cannot or will not do it."""


class KeyRefused(Refused):
    """The aggregator does not take our key, or the two sides do not use the same keys."""


class Timeout(Error, TimeoutError):
    """No aggregator has answered in time."""


class DoesNotFit(Error):
    """A claim was not granted. `fit` says why each node was rejected."""

    fit: FitReply


class Busy(DoesNotFit):
    """It would fit if every known GPU were healthy and free."""


class NeverFits(DoesNotFit):
    """It would not fit even if every known GPU were healthy and free."""


class ClaimLost(Error):
    """A claim has ended, and not because this program released it."""
