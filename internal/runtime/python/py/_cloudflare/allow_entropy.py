"""Says which uses of random bytes do no harm in a snapshot."""

from contextlib import AbstractContextManager

from _hearth import randomness


def allow_bad_entropy_calls(_count: int) -> AbstractContextManager[None]:
    """The bytes that are taken meanwhile only seed a hash table, or a generator that each start seeds again."""
    return randomness.harmless()
