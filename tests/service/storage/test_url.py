"""Database URLs keep their special characters when they are passed as strings."""

import pytest
from sqlalchemy import make_url

from service.config import Config
from service.storage.sql.database import Database
from service.storage.sql.url import SQLITE_FILE_NAME, get_sqlite_path, resolve_database_url


@pytest.mark.parametrize("directory_name", ["a b", "a?b=c", "100%41", "a#b@c:d", "広告"])
def test_sqlite_file_is_created_in_data_dir_with_special_characters(tmp_path, directory_name):
    data_dir = tmp_path / directory_name
    database = Database(resolve_database_url(None, data_dir))
    database.migrate_schema()
    database.close()
    assert list(tmp_path.iterdir()) == [data_dir]
    assert database.sqlite_path == data_dir / SQLITE_FILE_NAME
    assert database.sqlite_path.stat().st_size > 0


def test_postgresql_password_is_preserved_and_omitted_from_config_repr(tmp_path):
    url = resolve_database_url("postgres://user:secret%40%2F%25%20+@127.0.0.1/name", tmp_path)
    assert make_url(url).password == "secret@/% +"
    assert get_sqlite_path(url) is None
    assert "secret" not in repr(Config(url))
