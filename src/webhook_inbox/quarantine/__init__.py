"""The quarantine: counts refused requests, keeps those that a fix could let in, and readmits them.

The receiver passes each refusal to the `recorder`, which adds to the `counters` and puts the request in the `store` if
the table of `reasons` calls it recoverable. After a fix, `readmit` verifies the stored requests again, and `traces`
stop it from running an event that has already run or been erased.
"""
