import pytest

import deepconv as dc


@pytest.fixture(scope="module", autouse=True)
def _no_cache_in_the_home_folder():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dc, "use_compilation_cache", lambda: None)
        yield
