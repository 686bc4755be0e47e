"""SAED-Former, under the names and equation numbers of the ClimateLLM paper."""
