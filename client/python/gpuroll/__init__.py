"""Asks a gpuroll aggregator about GPUs, claims them, and follows their changes.

    with gpuroll.Client("head1,head2") as client:
        print(client.free(type="h100").whole)
        with client.claim("gpu:2", wait="1h") as claim:
            print(claim.id, claim.node, claim.indexes)
        for update in client.watch():
            ...
"""

from . import messages
from ._claims import HeldClaim
from ._client import Client
from ._message import Message
from ._units import Duration, Size
from ._watch import Watch
from .errors import (BadSettings, Busy, ClaimLost, DoesNotFit, Error, Invalid, KeyRefused,
                     NeverFits, NotFound, Refused, Timeout)

__all__ = ["BadSettings", "Busy", "ClaimLost", "Client", "DoesNotFit", "Duration", "Error",
           "HeldClaim", "Invalid", "KeyRefused", "Message", "NeverFits", "NotFound", "Refused",
           "Size", "Timeout", "Watch", "messages"]
