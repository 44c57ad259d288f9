"""A recorded cache is found by this file's source, so it must never change."""


def doubled(x):
    return 2 * x
