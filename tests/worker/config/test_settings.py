import re
import tomllib

import pytest
from pydantic import BaseModel

from tests import requirements
from worker.config import DicomDestination, DicomWebDestination, Route, Settings, SettingsError, load_settings
from worker.config.listener import ListenerSettings, ListenerTls
from worker.config.settings import list_unknown_variables
from worker.config.worker import RetentionSettings, WorkerSettings

PACS = '[[destinations]]\nname = "pacs"\nae_title = "PACS"\nhost = "127.0.0.1"\nport = 4242\n'


@pytest.fixture
def load(tmp_path):
    def write_and_load(text, encoding="utf-8"):
        (tmp_path / "cavum.toml").write_text(text, encoding)
        return load_settings(tmp_path / "cavum.toml")

    return write_and_load


def test_the_defaults_listen_only_on_loopback():
    settings = load_settings()

    assert (settings.listener.host, settings.listener.port, settings.web.host) == (
        "127.0.0.1",
        11112,
        "127.0.0.1",
    )


def test_variables_override_the_file_key_by_key(load, monkeypatch):
    monkeypatch.setenv("CAVUM_LISTENER__PORT", "104")
    monkeypatch.setenv("CAVUM_BROKER", "redis://typo")
    listener = load('[listener]\nport = 1\nae_title = "FETAL"').listener

    assert (listener.port, listener.ae_title) == (104, "FETAL")
    assert "CAVUM_BROKER" in list_unknown_variables()


def test_a_file_saved_by_notepad_is_read(load):
    assert load(PACS.replace("\n", "\r\n"), "utf-8-sig").destinations == load(PACS).destinations
    with pytest.raises(SettingsError, match="save it as UTF-8"):
        load(PACS, "utf-16")


def test_a_relative_data_dir_is_beside_the_file(load, tmp_path):
    assert load('data_dir = "data"').data_dir == tmp_path / "data"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("datadir = 'x'", "datadir: is not a setting"),
        ("_env_file = 'x'", "_env_file: is not a setting"),
        ("[listener]\nprot = 1", "listener.prot: is not a setting"),
        ("[listener]\nhost = '0.0.0.0'", "needs a list of allowed senders"),
        ("[listener]\nae_title = 'SEVENTEEN-LETTERS'", "1 to 16 ASCII"),
        (PACS + "outputs = ['jpeg']", "destinations[1].outputs[1]: Input should be 'seg'"),
        (PACS + "kind = 'ftp'", "'hl7'"),
        (PACS * 2, "2 destinations are named pacs"),
        ("[[routes]]\nname = 'r'\ndestinations = ['pcs']", "sends to pcs, which is not a destination"),
        ("[[routes]]\nname = 'r'\nmatch.Study_Description = 'x'", "not a DICOM keyword"),
        ("[[routes]]\nname = 'r'\nexclude.Modality.CodeValue = 'x'", "Modality is not a sequence"),
        ("[[routes]]\nname = 'r'\ntask = ['a', 'b']\nmodel = 'm'", "with several tasks say which"),
        ("[[destinations]]\nname = 'w'\nkind = 'dicomweb'\nurl = 'http://pacs/x'", "in the clear"),
        (PACS.replace("[[destinations]]", "[destinations]"), "[[double brackets]]"),
        ("[[listener]]\nport = 104", "[single brackets]"),
        ("[listener]\nsenders = [{ae_title = 'A', address = 'pacs.example'}]", "not a host name"),
        ("[worker]\ndevice = 'gpu'", "cpu|cuda"),
        ("[retention]\ndays = inf", "finite"),
        ("port = ", "not valid TOML"),
    ],
)
def test_the_error_names_the_invalid_setting(load, text, message):
    with pytest.raises(SettingsError, match=re.escape(message)):
        load(text)


def test_a_route_may_name_one_destination_without_a_list(load):
    assert load(PACS + "[[routes]]\nname = 'r'\ndestinations = 'pacs'").routes[0].destinations == ("pacs",)


def test_a_password_is_in_no_message(load):
    with pytest.raises(SettingsError) as error:
        load("database_url = 'mysql://me:hunter2@db'")

    assert "hunter2" not in str(error.value) + repr(load("broker_url = 'redis://:hunter2@broker'"))


def test_a_route_gives_each_task_its_own_model(load):
    (route,) = load("[[routes]]\nname = 'r'\ntask = ['a', 'b']\nengine = 'e'\nmodel.b = 'm'").routes

    assert [(choice.task, choice.engine, choice.model) for choice in route.plan.choices] == [
        ("a", "e", None),
        ("b", "e", "m"),
    ]


def test_the_manual_has_every_setting_and_its_examples_are_valid():
    manual = (requirements.ROOT / "docs/settings.md").read_text()
    sections: list[type[BaseModel]] = [
        Settings,
        ListenerSettings,
        ListenerTls,
        WorkerSettings,
        RetentionSettings,
    ]
    sections += [DicomDestination, DicomWebDestination, Route]

    names = {name for section in sections for name in section.model_fields}
    assert [name for name in names if not re.search(rf"`(\[*|tls\.){name}\]*`", manual)] == []
    for example in re.findall(r"```toml\n(.*?)```", manual, re.DOTALL):
        Settings(**tomllib.loads(example))
