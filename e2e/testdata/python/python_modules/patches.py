from contextlib import contextmanager

from _cloudflare.allow_entropy import allow_bad_entropy_calls
from _cloudflare.import_patch_manager import register_before_first_request, register_exec_patch


@register_exec_patch("seeded")
@contextmanager
def allow_seeding(module):
    with allow_bad_entropy_calls(1):
        yield
    module.is_patched = True


@register_before_first_request("seeded")
def seed_again(module):
    module.reseed()
