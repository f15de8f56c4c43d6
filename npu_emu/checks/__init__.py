"""Checks, each with its report."""
