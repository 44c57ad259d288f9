"""Stages that only the optimizer makes."""
