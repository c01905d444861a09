"""Replies that are no longer waited for, but may yet come in place of another. No I/O.

`Arrears` keeps other requests out of their way, which it can do only briefly before inputs go stale. From
then on a reply is judged by what it says, and one that is in doubt is asked for again.
"""

from dataclasses import dataclass

from firmware_io.modbus.request import Request

REMEMBERED_S = 30.0
# Places with much the same values are doubted in vain, and that must not fill the bus.
MOST_DOUBTED_READS = 4
MARGIN_BITS_PER_BYTE = 0.25


@dataclass(slots=True)
class Missing:
    request: Request
    shape: bytes
    until: float
    doubts_left: int = MOST_DOUBTED_READS


class Overdue:
    def __init__(self) -> None:
        self.missing: dict[bytes, Missing] = {}  # By the request's body.

    def missed(self, request: Request, now: float) -> None:
        self.missing[request.body] = Missing(request, request.expected, now + REMEMBERED_S)

    def mistakable_for(self, request: Request, reply: bytes, now: float) -> Missing | None:
        """The missing reply that this may be, although it seems to answer the request."""
        self.missing = {body: one for body, one in self.missing.items() if one.until > now}
        for body, one in self.missing.items():
            is_rival = reply.startswith(one.shape) and body != request.body
            # The acknowledgement of several registers does not repeat their values, so it cannot be judged.
            if is_rival and (request.is_write or (one.doubts_left and _is_odd(request, reply, one.request))):
                return one
        return None


def _is_odd(request: Request, reply: bytes, rival: Request) -> bool:
    own = request.last_reply if len(request.last_reply) == len(reply) else request.doubted_reply
    if reply == own:
        return False
    # After a silence, the link may be working off all that it has held back.
    if len(own) != len(reply) or (request.device.in_doubt and not request.doubted_reply):
        return True
    if len(rival.last_reply) != len(reply):
        return False
    return _distance(reply, rival.last_reply) + MARGIN_BITS_PER_BYTE * len(reply) < _distance(reply, own)


def _distance(one: bytes, other: bytes) -> int:
    """In bits. It needs no types or orders, and noise in a low byte does not drown a step in a high one."""
    return sum((mine - theirs).bit_length() for mine, theirs in zip(one, other, strict=True))
