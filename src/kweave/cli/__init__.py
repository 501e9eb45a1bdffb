"""The `kweave` command: each module parses one subcommand, calls the library and prints."""
