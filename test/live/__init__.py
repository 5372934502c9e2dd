"""`make test-live`: a few jobs against the user's own accounts. docs/unverified.md says how to run it."""
