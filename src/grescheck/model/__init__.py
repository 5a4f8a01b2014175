"""The types that everything else speaks in. No I/O."""
