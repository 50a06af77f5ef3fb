"""One module for each subcommand. Each has `run(arguments) -> exit status`."""
