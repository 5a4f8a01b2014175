"""A package, so that a user's file of the same name as one of these can run beside it."""
