from tests.convert.conftest import convert  # noqa: F401
