"""Grids, periods, variables, errors and outputs: the types that every other layer trusts."""
