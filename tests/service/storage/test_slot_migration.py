"""A churned slot of schema 0001 opens with only its live and latest removed ads."""

from contextlib import closing
from pathlib import Path

from alembic import command
from alembic.config import Config
from sqlalchemy import text

import migrations
from service.serving.slot_registry import SlotRegistry
from service.storage.sql.database import Database
from tests.harness.fixtures import parametrize_stores

SETTINGS = '{"max_size": 1, "policy": "thompson", "holdout": 0.01}'


@parametrize_stores("sqlite", "postgresql")
async def test_migration_retires_early_removed_ads_and_keeps_the_holdout(stores, clock):
    stores.data_dir.mkdir(parents=True, exist_ok=True)
    with closing(Database(stores.sql_url)) as database:
        with database.open_transaction() as connection:
            config = Config(attributes={"connection": connection})
            config.set_main_option("script_location", str(Path(migrations.__file__).parent))
            command.upgrade(config, "0001")
            connection.execute(text("UPDATE installation SET revision = 1"))
            connection.execute(text("INSERT INTO slots VALUES (1, 'home', 1, 0, NULL)"))
            connection.execute(
                text("INSERT INTO slot_revisions VALUES (1, 1, :json)"), {"json": SETTINGS}
            )
            rows = [
                {"ad": ad, "name": f"ad{ad}", "status": "active" if ad == 7 else "removed"}
                for ad in range(600)
            ]
            connection.execute(text("INSERT INTO ads VALUES (1, :ad, :name, 1, :status, 1)"), rows)
        database.migrate_schema()
        registry = SlotRegistry(database, clock)
        slot = await registry.load_slot("home")
        assert registry.entries_by_id[1] == (1, "home", 1, "thompson", 1)
        assert slot.numbering.numbers.tolist() == [-1, 7, *range(100, 600)]
        assert (slot.active_ad_indices, slot.settings.holdout) == ({"ad7": 1}, 0.01)
        assert await registry.load_ad_numbers(1, ["ad3", "absent"]) == {"ad3": 3}
