"""A package that takes random bytes as it is imported."""

import os


def reseed():
    global seed
    seed = os.urandom(16).hex()


reseed()
