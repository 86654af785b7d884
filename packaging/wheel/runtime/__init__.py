"""Holds the installed tree of `runtime`: the program, its plugins, the SDK and the configs."""
