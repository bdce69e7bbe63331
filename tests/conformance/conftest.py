import pytest
from contestants import CONTESTANTS


@pytest.fixture(params=CONTESTANTS, ids=str)
def contestant(request):
    return request.param


@pytest.fixture(params=[each for each in CONTESTANTS if each.family != "sklearn"], ids=str)
def network(request):
    """Those that have BatchNorm, Dropout and augmentation."""
    return request.param


@pytest.fixture(params=[each for each in CONTESTANTS if each.family in ("keras", "torch")], ids=str)
def assembled(request):
    """Those whose layers, loss and optimiser the user puts together."""
    return request.param
