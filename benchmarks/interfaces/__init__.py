"""CPU time and peak memory of every command, route and API call, at two input sizes."""
