"""Measures Bailiff beside other proxies in one run. docs/contributing.md says how to add a row."""
