"""The pytest glue: options, markers, fixtures and the summary."""
