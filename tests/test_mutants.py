import pytest
from mutants import MUTANTS, ROOT


@pytest.mark.parametrize("name", MUTANTS)
def test_each_fault_still_has_its_one_place(name):
    mutant = MUTANTS[name]
    assert (ROOT / "dlm" / mutant.file).read_text("utf-8").count(mutant.right) == 1
    assert (ROOT / "tests" / mutant.tests).exists()
