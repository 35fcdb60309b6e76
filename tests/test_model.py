import io
import json
import pickle

import msgspec
import numpy as np
import pytest

import monitor
from monitor import InputError
from monitor.core.runtime.packing import unpack
from monitor.model.domains import domain_named
from simulators.simulation import readings_frame
from tests import cases

pytestmark = pytest.mark.xdist_group("cases")


@pytest.fixture
def folder(tmp_path):
    cases.case("power").model.save(tmp_path / "grid")
    return tmp_path / "grid"


def test_assets_have_coordinates_and_what_incident_rules_need():
    town, grid = (cases.case(domain).model.assets() for domain in ("water", "power"))
    assert (len(town.nodes), len(town.links), len(grid.nodes), len(grid.links)) == (97, 119, 39, 46)
    assert {node.id for node in town.nodes if node.source} == {"River", "Lake"}
    assert sum(node.source for node in grid.nodes) == 10
    assert all(node.storage > 0 for node in town.nodes if node.kind == "tank")
    assert all(link.one_way for link in town.links if link.kind == "pump")
    assert len({(mark.x, mark.y) for mark in grid.sensors}) == len(grid.sensors)


def test_saving_again_replaces_the_model_and_leaves_other_files(folder):
    (folder / "notes.txt").write_text("mine")
    cases.case("power", None, False).model.save(folder)
    assert monitor.load(folder).fingerprint == cases.case("power", None, False).model.fingerprint
    assert sorted(file.suffix for file in folder.iterdir()) == [".json", ".msgpack", ".txt"]


def test_saving_follows_no_link_that_was_left_in_the_folder(folder, tmp_path):
    (tmp_path / "precious").write_text("mine")
    (folder / "model.draft").symlink_to(tmp_path / "precious")
    cases.case("power").model.save(folder)
    assert (tmp_path / "precious").read_text() == "mine"


def test_angles_in_radians_are_refused_by_a_model_in_degrees(folder):
    case = cases.case("power")
    frame = readings_frame(case.readings, case.model.site).set_index("time")
    with pytest.raises(InputError, match="usual in rad"):
        monitor.load(folder).replay(np.radians(frame))


def test_a_foreign_model_json_is_not_overwritten(tmp_path):
    (tmp_path / "model.json").write_text('{"layers": 3}')
    with pytest.raises(InputError, match="would be overwritten"):
        cases.case("power").model.save(tmp_path)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda manifest: manifest.update(format=2), "has format 2"),
        (lambda manifest: manifest.update(sha256="../../x"), "not a digest"),
        (lambda manifest: manifest["site"].update(sensors=7), "damaged"),
        (lambda manifest: manifest["site"]["sensors"].pop(), "does not match"),
        (lambda manifest: manifest["site"].update(name="../../x"), "printable characters"),
        (lambda manifest: manifest["site"].update(timezone="../../x"), "time zone"),
    ],
)
def test_an_altered_manifest_is_refused(folder, change, cause):
    change(manifest := json.loads((folder / "model.json").read_text()))
    (folder / "model.json").write_text(json.dumps(manifest))
    with pytest.raises(InputError, match=cause):
        monitor.load(folder)


def test_a_domain_that_does_not_exist_is_not_imported():
    with pytest.raises(monitor.InputError, match="there is no domain 'gas'"):
        domain_named("gas")


def test_damaged_data_is_refused(folder):
    (data,) = folder.glob("*.msgpack")
    data.write_bytes(data.read_bytes()[:-1])
    with pytest.raises(InputError, match="does not match"):
        monitor.load(folder)


def test_stored_data_cannot_bring_objects_of_its_own(tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    np.save(buffer := io.BytesIO(), np.array([Touch()]), allow_pickle=True)
    for packed in (msgspec.msgpack.encode(msgspec.msgpack.Ext(1, buffer.getvalue())), pickle.dumps(Touch())):
        with pytest.raises(InputError, match="damaged"):
            unpack(packed, np.ndarray)
    assert not (tmp_path / "ran").exists()
