"""Skills and archives, as their authors would make them."""

import json
import tarfile
import zipfile
from io import BytesIO


def skill(name, body="Do it.\n", description="Does it.", tools=None):
    allowed = f"allowed-tools: {tools}\n" if tools else ""
    return f"---\nname: {name}\ndescription: {description}\n{allowed}---\n{body}"


def manifest(name, version="1.0.0"):
    return json.dumps({"$schema": f"https://agent-plugins.org/schemas/{version}/plugin.schema.json", "name": name})


def zipped(files, compression=zipfile.ZIP_DEFLATED):
    packed = BytesIO()
    with zipfile.ZipFile(packed, "w", compression) as archive:
        for path, content in files.items():
            archive.writestr(path, content)
    return packed.getvalue()


def tarred(files, links=()):
    packed = BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as archive:
        for path, content in files.items():
            data, entry = content if isinstance(content, bytes) else content.encode(), tarfile.TarInfo(path)
            entry.size = len(data)
            archive.addfile(entry, BytesIO(data))
        for path, kind in links:
            entry = tarfile.TarInfo(path)
            entry.type, entry.linkname = kind, "SKILL.md"
            archive.addfile(entry)
    return packed.getvalue()


async def install(rig, files):
    status, body = await rig.http("POST", "/v1/skills", zipped(files))
    assert status == 201, body
    return body


async def switch(rig, name, enabled=True):
    status, body = await rig.http("PATCH", f"/v1/skills/{name}", {"enabled": enabled})
    assert status == 200, body
    return body
