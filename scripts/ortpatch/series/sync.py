"""What a tree held at its last checkout or export. It tells later which side has changed, so neither loses work."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass

from ortpatch.files import write_json
from ortpatch.git import Git
from ortpatch.patches.patchset import Patch
from ortpatch.series.commits import mail_header

_FILE = "ortpatch.json"


@dataclass(frozen=True)
class Sync:
    head: str
    digests: dict[str, list[str]]


def parts(patch: Patch) -> list[bytes]:
    return [mail_header(patch), patch.diff()]


def digest(part: bytes) -> str:
    return hashlib.sha256(part.replace(b"\r", b"")).hexdigest()


def remember(git: Git, head: str, patches: Sequence[Patch]) -> None:
    digests = {patch.name: [digest(part) for part in parts(patch)] for patch in patches}
    write_json(git.private(_FILE), {"format": 1, "head": head, "digests": digests})


def recall(git: Git) -> Sync | None:
    try:
        stored = json.loads(git.private(_FILE).read_bytes())
        return Sync(stored["head"], stored["digests"])
    except (FileNotFoundError, ValueError, KeyError):
        return None
