"""The networks that the ClimateLLM paper compares with, written from their papers, and a linear one."""
