import pytest
from engine_cases import ENGINE_CASES, OWN_LOOP_CASES


@pytest.fixture(params=ENGINE_CASES + OWN_LOOP_CASES, ids=str)
def case(request):
    """Every engine, but for the families that the test is marked as `not_for`."""
    for mark in request.node.iter_markers("not_for"):
        if request.param.family in mark.args:
            pytest.skip(mark.kwargs["reason"])
    return request.param


@pytest.fixture(params=[each for each in ENGINE_CASES if each.family != "sklearn"], ids=str)
def network(request):
    """Those that have BatchNorm, Dropout and augmentation."""
    return request.param


@pytest.fixture(params=[each for each in ENGINE_CASES if each.family in ("keras", "torch")], ids=str)
def assembled(request):
    """Those whose layers, loss and optimiser the user puts together."""
    return request.param
