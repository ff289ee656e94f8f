"""Changing the record of the part "p" as a forger would, with its checksum put right."""

import json

import google_crc32c


def read_record(path):
    return json.loads((path / "parts/p/zarr.json").read_text())["attributes"]["gym_recorders"]


def forge_record(path, record):
    checksum = google_crc32c.value(json.dumps(record, separators=(",", ":")).encode())
    attributes = {"gym_recorders": record, "checksum": checksum}
    (path / "parts/p/zarr.json").write_text(json.dumps({"attributes": attributes}))
