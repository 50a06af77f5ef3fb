"""Runs an agent client against a recording endpoint, to learn how its requests begin."""
