import pytest

from chunkstore.kernel import choice


def built(name):
    try:
        return choice.kernel_named(name)
    except ImportError:
        pytest.skip("the native kernel was not built")


@pytest.fixture(scope="module", params=["native", "numpy"])
def kernel(request):
    """Each kernel in turn, as the one that every read uses."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(choice, "kernel", built(request.param))
        yield choice.kernel


@pytest.fixture(scope="module")
def kernels():
    return built("native"), built("numpy")
