import importlib
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from tests import requirements, servers
from worker.config import Settings
from worker.db import Base, Database, DatabaseError, Image, Study


@pytest.mark.filterwarnings("ignore:.*expression-based index")
def test_the_migrations_build_the_tables_that_the_code_declares(tmp_path, database):
    for path in requirements.ROOT.glob("worker/db/tables/[a-z]*.py"):
        importlib.import_module(f"worker.db.tables.{path.stem}")
    migrated_database = Database(Settings(data_dir=tmp_path, **database))

    with migrated_database.engine.connect() as connection:
        differences = compare_metadata(MigrationContext.configure(connection), Base.metadata)
    # Alembic cannot compare an index on expressions.
    expression_indexes = "ix_studies_worklist|ix_audit_lower_actor_at"
    assert [
        difference for difference in differences if not re.search(expression_indexes, str(difference))
    ] == []


def test_a_database_from_a_later_release_is_refused(tmp_path):
    settings = Settings(data_dir=tmp_path)
    with Database(settings).write() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))

    with pytest.raises(DatabaseError, match="later cavum"):
        Database(settings)


def test_a_database_that_is_down_is_named_without_its_password(tmp_path):
    url = f"postgresql://cavum:hunter2@127.0.0.1:{servers.find_free_port()}/cavum"

    with pytest.raises(DatabaseError, match="refused") as error:
        Database(Settings(data_dir=tmp_path, database_url=url))
    assert "hunter2" not in str(error.value)


def test_associations_racing_with_one_study_make_one_study(make_harness, database):
    harness = make_harness(**database)
    files = [harness.create_image() for _ in range(4)] * 2
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda file: servers.run_storescu(harness.port, [file]), files))

    assert harness.advance_and_run().state == "reported"
    assert (len(harness.list_rows(Study)), len(harness.list_rows(Image))) == (1, 4)
