import itertools

import pytest

from rig.bench import Bench


@pytest.fixture
def make_bench(tmp_path, cleanup):
    numbers = itertools.count()
    return lambda *arguments, **options: cleanup.enter_context(
        Bench(tmp_path / str(next(numbers)), *arguments, **options)
    )
