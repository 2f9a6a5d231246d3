"""The quarantine: counts refused requests, keeps those that a fix could let in, and readmits them."""
