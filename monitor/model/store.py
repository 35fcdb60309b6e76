"""A model's folder: `model.json` describes it and names the data file, which holds the arrays."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from zoneinfo import ZoneInfo

import msgspec

from monitor.core.errors import InputError
from monitor.core.files.text import existing_file
from monitor.core.runtime.atomic import move_durably
from monitor.core.telemetry.sensors import Site

FORMAT = 1
MANIFEST = "model.json"
LARGEST_MANIFEST = 64 << 20
LARGEST_DATA = 4 << 30
LONGEST_NAME = 100


@dataclass(frozen=True)
class _Versioned:
    format: int


@dataclass(frozen=True)
class _Manifest(_Versioned):
    site: Site
    sha256: str


def write_model(folder: Path, site: Site, data: bytes) -> None:
    """Replace any model in the folder. The manifest is swapped last, so a crash leaves the old model or the new."""
    check_destination(folder)
    manifest = _Manifest(FORMAT, site, _digest(site, data))
    folder.mkdir(parents=True, exist_ok=True)
    data_file = _data_file(folder, manifest)
    for file, content in ((data_file, data), (folder / MANIFEST, msgspec.json.format(msgspec.json.encode(manifest)))):
        # A folder from someone else may hold a link in the draft's place.
        (draft := file.with_suffix(".draft")).unlink(missing_ok=True)
        with draft.open("xb") as written:
            written.write(content)
        move_durably(draft, file)
    for outdated in set(folder.glob("model-*.msgpack")) - {data_file}:
        outdated.unlink()


def check_destination(folder: Path) -> Site | None:
    """Refuse a folder that a model can't be saved in. Return the site of the model that it holds, if any."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; a model is saved as a folder")
    if (folder / MANIFEST).exists():
        try:
            content = existing_file(folder / MANIFEST, "model manifest", LARGEST_MANIFEST).read_bytes()
            msgspec.json.decode(content, type=_Versioned)
        except (msgspec.DecodeError, RecursionError):
            raise InputError(f"{folder / MANIFEST} is not a model's, and would be overwritten") from None
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(content, type=_Manifest).site
    return None


def name_faults(name: str) -> list[str]:
    if 0 < len(name) <= LONGEST_NAME and name.isprintable() and "/" not in name and name == name.strip(" ."):
        return []
    return [
        f"the name {name!r} must be 1 to {LONGEST_NAME} printable characters, with no '/' and no dot or space at an end"
    ]


def read_site(folder: Path) -> Site:
    return read_model(folder)[0]


def read_model(folder: Path) -> tuple[Site, bytes]:
    if not (folder / MANIFEST).is_file():
        cause = "does not exist" if not folder.exists() else f"is not a folder with a {MANIFEST}"
        raise InputError(f"the model {folder} {cause}; `mainsight fit NETWORK --out MODEL` makes one")
    content = existing_file(folder / MANIFEST, "model manifest", LARGEST_MANIFEST).read_bytes()
    try:
        version = msgspec.json.decode(content, type=_Versioned).format
        if version != FORMAT:
            raise InputError(
                f"the model {folder} has format {version}, and this release reads {FORMAT}; upgrade Mainsight"
            )
        manifest = msgspec.json.decode(content, type=_Manifest)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{folder / MANIFEST} is damaged: {error}") from error
    if not manifest.sha256.isalnum():
        raise InputError(f"{folder / MANIFEST} is damaged: its sha256 is not a digest")
    if faults := name_faults(manifest.site.name) + _zone_faults(manifest.site.timezone):
        raise InputError(f"{folder / MANIFEST} is damaged", faults)
    data = existing_file(_data_file(folder, manifest), "model's data file", LARGEST_DATA).read_bytes()
    if _digest(manifest.site, data) != manifest.sha256:
        raise InputError(f"the model {folder} was damaged or edited: it does not match its digest; fit it again")
    return manifest.site, data


def _zone_faults(zone: str) -> list[str]:
    try:
        ZoneInfo(zone)
    except (ValueError, LookupError, OSError):
        return [f"the time zone {zone!r} is not known on this machine"]
    return []


def _digest(site: Site, data: bytes) -> str:
    """Of what the arrays were fitted for too, since they mean nothing for other sensors."""
    sensors = [(sensor.name, sensor.kind, sensor.element, sensor.scale) for sensor in site.sensors]
    digest = hashlib.sha256(msgspec.msgpack.encode([site.domain, site.method, site.timezone, sensors]))
    digest.update(data)
    return digest.hexdigest()


def _data_file(folder: Path, manifest: _Manifest) -> Path:
    return folder / f"model-{manifest.sha256[:16]}.msgpack"
