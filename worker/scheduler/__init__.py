"""Job dispatch: leases, the Celery broker and recovery polling."""
