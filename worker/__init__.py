"""The service: settings, database, spool, tasks, delivery, web console and command line."""
