class PeerError(Exception):
    """A peer was unreachable or refused a request. The message has no patient details."""

    def __init__(self, cause: str, *, permanent: bool = False, may_have_arrived: bool = False) -> None:
        super().__init__(cause)
        self.permanent = permanent
        """Whether a retry would fail in the same way."""
        self.may_have_arrived = may_have_arrived
        """Whether the request was sent and got no response, so that the peer may have carried it out."""


class UnreachableError(PeerError):
    """The peer currently accepts no requests at all."""
