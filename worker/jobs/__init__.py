"""The jobs that Celery tasks run. The database records what is due; a message only triggers a run."""
