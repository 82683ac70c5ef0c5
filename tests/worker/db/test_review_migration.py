import json

import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import MetaData, column, create_engine, select

from tests import requirements
from worker.db import now


def insert_row(connection, table, **values):
    """Insert `values`, with a placeholder in every other column that needs one."""
    placeholders = {
        field.name: now() if field.name.endswith("_at") else field.type.python_type()
        for field in table.columns
        if not (field.nullable or field.server_default)
    }
    connection.execute(table.insert().values(placeholders | values))


@pytest.mark.filterwarnings("ignore:.*expression-based index")
def test_the_upgrade_restores_a_cleared_need_for_review_and_normalises_search_text(tmp_path, database):
    url = database.get("database_url", f"sqlite:///{tmp_path}/database.sqlite")
    engine = create_engine(url.replace("postgresql://", "postgresql+psycopg://"))
    with engine.begin() as connection:
        config, metadata = Config(attributes={"connection": connection}), MetaData()
        config.set_main_option("script_location", str(requirements.ROOT / "worker/db/migrations"))
        command.upgrade(config, "0006")
        metadata.reflect(connection, only=["studies", "revisions"])
        studies, revisions = metadata.tables["studies"], metadata.tables["revisions"]
        signed_values = {"review": "accepted", "flagged": True, "read_at": now(), "revision_id": 2}
        insert_row(connection, studies, id=1, study_uid="1", search_text="o'brien søren p1", **signed_values)
        insert_row(connection, studies, id=2, study_uid="2", flags=",csp-narrow,", **signed_values)
        insert_row(
            connection, revisions, id=3, study_id=1, origin="automatic", state="done", flags=",csp-enlarged,"
        )

        command.upgrade(config, "0007")
        query = select(studies.c.search_text, studies.c.flags, column("review_outdated")).order_by(
            studies.c.id
        )
        rows = connection.execute(query).all()
    engine.dispose()
    assert rows == [("obrien soren p1", ",csp-enlarged,", True), ("", ",csp-narrow,", False)]


@pytest.mark.filterwarnings("ignore:.*expression-based index")
def test_the_upgrade_copies_borderline_measurements_from_stored_results(tmp_path, database):
    url = database.get("database_url", f"sqlite:///{tmp_path}/database.sqlite")
    engine = create_engine(url.replace("postgresql://", "postgresql+psycopg://"))
    measurements = [{"name": "csp_width_mm", "interpretation": "borderline"}]
    result = json.dumps({"conclusion": {"measurements": measurements}})
    with engine.begin() as connection:
        config, metadata = Config(attributes={"connection": connection}), MetaData()
        config.set_main_option("script_location", str(requirements.ROOT / "worker/db/migrations"))
        command.upgrade(config, "0010")
        metadata.reflect(connection, only=["studies", "revisions"])
        studies, revisions = metadata.tables["studies"], metadata.tables["revisions"]
        for row_id, review in ((1, None), (2, "rejected")):
            insert_row(connection, studies, id=row_id, study_uid=str(row_id), revision_id=row_id)
            insert_row(connection, revisions, id=row_id, study_id=row_id, result=result, review=review)

        command.upgrade(config, "0011")
        values = connection.scalars(
            select(column("borderline")).select_from(studies).order_by(studies.c.id)
        ).all()
    engine.dispose()
    assert values == [",csp_width_mm,", ""]
