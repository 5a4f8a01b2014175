pytest_plugins = ["grescheck.plugin.hooks"]
