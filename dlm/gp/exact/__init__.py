"""The exact GP."""
