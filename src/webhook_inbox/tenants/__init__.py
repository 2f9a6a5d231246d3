"""Tenants: the owner's customers on one source.

The tenant table holds their `keys`, each source's settings and the requests that the `registry` makes. The watchdog
carries the requests out as `sweeps`. Everywhere else a tenant is only an attribute of an event.
"""
