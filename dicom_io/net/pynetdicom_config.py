"""pynetdicom's process-wide settings. `pynetdicom._config` is its documented configuration module."""

from pynetdicom import _config


def configure_pynetdicom() -> None:
    """Call this before the first association. Importing cavum changes no setting."""
    # pynetdicom applies its AE title rule to the peer's Implementation Version Name too, and aborts on one
    # that is NUL-padded, too long or not ASCII. cavum's own titles are validated with its settings.
    _config.VALIDATORS["AE"] = lambda value: (True, "")
    _config.CODECS = ("ascii", "latin-1")
    # With this, send_c_store(path) sends the file's bytes without decoding and encoding them again.
    _config.STORE_SEND_CHUNKED_DATASET = True
    # The standard handlers format every PDU and query identifier for the log.
    _config.LOG_HANDLER_LEVEL = "none"
    _config.LOG_REQUEST_IDENTIFIERS = _config.LOG_RESPONSE_IDENTIFIERS = False
