import gc
import sys

import pytest

from toolrig.tools.util.collector import uncollected


@pytest.mark.parametrize(("was_on", "was_frozen"), [(True, False), (False, False), (True, True)])
def test_the_collector_is_left_as_the_program_had_it(was_on, was_frozen, monkeypatch):
    def load():
        with uncollected():
            assert not gc.isenabled()
            for number in range(200):
                monkeypatch.setitem(sys.modules, f"module_{number}", sys)
            raise ImportError

    (gc.enable if was_on else gc.disable)()
    (gc.freeze if was_frozen else gc.unfreeze)()
    try:
        with pytest.raises(ImportError):
            load()
        assert (gc.isenabled(), bool(gc.get_freeze_count())) == (was_on, was_frozen)
    finally:
        gc.unfreeze()
        gc.enable()
