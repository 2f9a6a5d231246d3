"""Read, filter and search bodies, in each of the formats that `formats` lists."""

from webhook_inbox.payload.content_types import inflate
from webhook_inbox.payload.errors import TooLarge, Unreadable
from webhook_inbox.payload.formats import (
    ENCODINGS,
    as_json,
    files,
    form_fields,
    keep,
    mask,
    matched_paths,
    parse,
    syntax_of,
    unwrap,
)
from webhook_inbox.payload.forms import File
from webhook_inbox.payload.paths import check_path, covers, find, find_id, id_as_text

__all__ = [
    "ENCODINGS",
    "File",
    "TooLarge",
    "Unreadable",
    "as_json",
    "check_path",
    "covers",
    "files",
    "find",
    "find_id",
    "form_fields",
    "id_as_text",
    "inflate",
    "keep",
    "mask",
    "matched_paths",
    "parse",
    "syntax_of",
    "unwrap",
]
