"""Errors, argument checks, pickling and facts about the machine."""
