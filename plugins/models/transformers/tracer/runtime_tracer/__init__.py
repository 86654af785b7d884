"""Turns a language model of transformers into the graph file that the plugin runs."""
