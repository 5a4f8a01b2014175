"""The search for defects: generated requests, shrinking and reports."""
