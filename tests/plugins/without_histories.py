"""Leaves the histories out of a run that a test starts. They take a minute, and have tests of their own."""


def pytest_ignore_collect(collection_path):
    return collection_path.name.endswith("_histories.py") or None
