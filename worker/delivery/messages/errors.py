# These reject the message itself. Any other status can clear once the URL or a credential is corrected.
PERMANENT_HTTP_STATUSES = (400, 412, 413, 415, 422)


class MessageError(Exception):
    """A message was not delivered. `cause` must not contain patient details, because it is logged."""

    def __init__(self, cause: str, *, permanent: bool = False, was_sent: bool = True) -> None:
        super().__init__(cause)
        self.permanent = permanent
        """True if a retry of the same message cannot succeed."""
        self.was_sent = was_sent
        """False if no connection was made, so that the receiver cannot have the message."""


class HttpStatusError(MessageError):
    def __init__(self, origin: str, status: int, body: str) -> None:
        super().__init__(f"{origin} answered HTTP {status}", permanent=status in PERMANENT_HTTP_STATUSES)
        self.status = status
        self.body = body
        """May contain patient details: never log or store it."""
