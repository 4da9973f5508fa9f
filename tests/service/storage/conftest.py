import pytest


@pytest.fixture
async def second_engine(engine_factory):
    return await engine_factory()


@pytest.fixture
async def selection(engine):
    """A served page that contains the ads a, b and c."""
    await engine.put_slot(min_size=3)
    return await engine.select_page()
