"""Gives the tests a compile cache of their own, and the usual response to Ctrl-C."""

import signal
from collections.abc import Iterator

import pytest

# A shell has its background jobs ignore the signal, and their children would too.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True, scope="session")
def _cache(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PRECAST_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("PRECAST_TARGET", raising=False)
        yield
