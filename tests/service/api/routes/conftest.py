import pytest


@pytest.fixture
def slot(request):
    """A slot name that is unique to the test."""
    return request.node.name
