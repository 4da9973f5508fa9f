"""Checks of the Compose file that do not require a Docker engine."""

import re

import psycopg
import yaml

from tests.harness.servers import PROJECT_ROOT, PostgresServer, RedisServer
from tests.harness.service import StoreLocations

DEPLOY_DIRECTORY = PROJECT_ROOT / "deploy"
SERVICES = yaml.safe_load((DEPLOY_DIRECTORY / "compose.yaml").read_text())["services"]
SECRET = "p@ss/w:rd#%41?&+="  # contains the characters that are reserved in URLs


def interpolate_variables(value):
    """Replace each required variable with SECRET plus its name, and others with their defaults."""
    value = re.sub(r"\$\{(\w+):\?.*?\}", lambda match: SECRET + match[1], value)
    return re.sub(r"\$\{\w+:-(.*?)\}", r"\1", value)


def enable_password_authentication(postgres, password):
    """Create the user and the database, as the PostgreSQL image does."""
    with psycopg.connect(postgres.create_database(), autocommit=True) as connection:
        connection.execute(f"CREATE USER sortucb PASSWORD '{password}'")
        connection.execute("CREATE DATABASE sortucb OWNER sortucb")
        hba_path = postgres.directory / "data/pg_hba.conf"
        hba_path.write_text("host all all 127.0.0.1/32 scram-sha-256")
        connection.execute("SELECT pg_reload_conf()")


def test_no_secret_has_a_default():
    secrets = [
        value
        for service in SERVICES.values()
        for name, value in service.get("environment", {}).items()
        if name.endswith(("KEY", "PASSWORD", "AUTH"))
    ]
    assert len(secrets) == 7
    assert all(re.fullmatch(r"\$\{\w+:\?.+\}", value) for value in secrets)


def test_only_authenticated_services_publish_ports_and_only_on_loopback():
    ports_by_service = {name: spec["ports"] for name, spec in SERVICES.items() if "ports" in spec}
    assert ports_by_service.keys() == {"sortucb", "grafana"}
    for ports in ports_by_service.values():
        assert all(interpolate_variables(port).startswith("127.0.0.1:") for port in ports)


def test_bind_mount_sources_exist_and_are_not_empty():
    mounts = [mount for service in SERVICES.values() for mount in service.get("volumes", [])]
    sources = [mount.partition(":")[0] for mount in mounts if mount.startswith(".")]
    assert sources
    assert all(any((DEPLOY_DIRECTORY / source).iterdir()) for source in sources)


def test_service_runs_with_reserved_characters_in_passwords(service_factory, tmp_path, request):
    redis, postgres = RedisServer(tmp_path), PostgresServer()
    request.addfinalizer(redis.kill)
    request.addfinalizer(postgres.remove)
    redis_arguments = map(interpolate_variables, SERVICES["redis"]["command"][1:])
    redis.client.config_set(*(argument.removeprefix("--") for argument in redis_arguments))
    password = interpolate_variables(SERVICES["postgres"]["environment"]["POSTGRES_PASSWORD"])
    enable_password_authentication(postgres, password)

    environment = {
        name: interpolate_variables(value)
        for name, value in SERVICES["sortucb"]["environment"].items()
    }
    redis_url = environment.pop("SORTUCB_REDIS_URL")
    database_url = environment.pop("SORTUCB_DATABASE_URL")
    stores = StoreLocations(
        tmp_path,
        redis_url.replace("redis:6379", f"127.0.0.1:{redis.port}"),
        database_url.replace("postgres:5432", f"127.0.0.1:{postgres.port}"),
    )
    service = service_factory(stores, **environment)
    service.put_slot("home", ads=["a"], max_size=1)
    response = service.send_feedback(service.select("home"), clicked=["a"])
    assert response.json()["status"] == "recorded"
    assert SECRET not in service.log
