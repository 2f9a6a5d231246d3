"""The watchdog wakes jobs that are due, drains the spool, removes what has expired, and sends alerts."""
