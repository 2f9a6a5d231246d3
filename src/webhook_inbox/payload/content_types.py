"""What a Content-Type header declares, and the text of bytes in a charset."""

import codecs
import encodings
import re
import zlib
from encodings.aliases import aliases
from functools import cache, lru_cache

from webhook_inbox.payload.errors import TooLarge, Unreadable

FORM = "application/x-www-form-urlencoded"
JSON = "application/json"
MULTIPART = "multipart/form-data"
XML = "application/xml"

BYTE_ORDER_MARKS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}

_CHARSET = re.compile(r""";\s*charset\s*=\s*["']?([\w.:-]{1,40})""", re.ASCII | re.IGNORECASE)
# These modules among Python's codecs are no charsets, and some take quadratic time.
_NOT_CHARSETS = r".*_codec|.*_escape|aliases|idna|mbcs|oem|punycode|rot_13|undefined"
# Browsers give no real text for these. "replacement" stands for charsets that mail still uses, such as ISO-2022-KR.
_NOT_READ_BY_BROWSERS = {"replacement", "x-user-defined"}
# Browsers read these charsets with more letters than Python's codec of the same name has.
_WIDER = {"gbk": "gb18030", "iso2022_jp": "iso2022_jp_ext"}

_GZIP_FORMAT = 16 + zlib.MAX_WBITS
# What is left of a slice is copied after each member, and a body may hold 200,000 empty members.
# The gzip module takes 128 KB at a time, and so needs seconds for such a body.
_SLICE = 4096
_NOT_GZIP = "the body is declared as gzip, but is not gzip or is cut short"


def media_type(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


def charset_of(content_type: str) -> str:
    """The declared charset, or "" for none."""
    declared = _CHARSET.search(content_type)
    return declared[1] if declared else ""


def is_utf8(data: bytes) -> bool:
    """Whether the bytes are valid UTF-8, without the two control bytes that give UTF-16 and ISO-2022 away."""
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return b"\0" not in data and b"\x1b" not in data


def decode(data: bytes, charset: str, errors: str = "strict") -> str:
    """The text in that charset, or in UTF-8 if it is ""."""
    codec = codec_of(charset, data)
    if not codec:
        raise Unreadable("the body declares a charset that is not known")
    try:
        if codec.startswith(("cp125", "cp874")):
            return codecs.charmap_decode(data, errors, _windows_letters(codec))[0]
        text = data.decode(codec, errors)
        if codec == "utf-7":
            text.encode()  # UTF-7 can spell half of an emoji, which could not be stored.
    except (UnicodeDecodeError, UnicodeEncodeError) as error:
        raise Unreadable(f"the body is not {charset.upper() or 'UTF-8'} (byte {error.start})") from None
    return text.removeprefix("\N{BYTE ORDER MARK}") if codec.startswith("utf-16") else text


def encode_like(original: bytes, text: str, charset: str) -> bytes:
    """An edited text in the codec that read `original`, after the same byte-order mark."""
    return mark_of(original) + text.encode(codec_of(charset, original), "xmlcharrefreplace")


def mark_of(data: bytes) -> bytes:
    return next(filter(data.startswith, BYTE_ORDER_MARKS), b"")


def codec_of(charset: str, data: bytes = b"") -> str:
    """The name of Python's codec for these bytes under that label, or "" if the label is not known."""
    label = charset.lower()
    # Mail programs write US-ASCII where they know no better.
    if label in ("", "utf-8", "utf8") or (label in ("ascii", "us-ascii") and is_utf8(data)):
        return "utf-8"
    codec = _look_up(label)
    return BYTE_ORDER_MARKS.get(mark_of(data), codec) if codec.startswith("utf-16") else codec


@lru_cache
def _look_up(label: str) -> str:
    """A label means what it does in browsers. Python knows further ones that mail uses, such as cp850 and UTF-7."""
    import webencodings  # type: ignore[import-untyped]  # A body in UTF-8 does not pay for this import.

    known = webencodings.lookup(label) or webencodings.lookup(_python_codec(label))
    if known is None or known.name in _NOT_READ_BY_BROWSERS:
        return _python_codec(label)
    name: str = known.codec_info.name
    return _WIDER.get(name, name)


def _python_codec(label: str) -> str:
    # Python remembers each name that it fails to find, so a stranger's labels could fill the memory.
    name = encodings.normalize_encoding(label)
    name = aliases.get(name, name)
    return codecs.lookup(name).name if name in _python_charsets() else ""


@cache
def _python_charsets() -> set[str]:
    import pkgutil

    names = (module.name for module in pkgutil.iter_modules(encodings.__path__))
    return {name for name in names if not re.fullmatch(_NOT_CHARSETS, name)}


@cache
def _windows_letters(codec: str) -> str:
    """Browsers read a gap below 0xA0 as Latin-1's control character. U+FFFE marks the other gaps."""
    gaps = "".join(map(chr, range(0xA0))).ljust(256, "\ufffe")
    return "".join(bytes([byte]).decode(codec, "ignore") or gap for byte, gap in enumerate(gaps))


def inflate(body: bytes, limit: int) -> bytes:
    """The bytes that `body` holds, in one member or several. It stops reading once they pass `limit`."""
    inflated, member = bytearray(), zlib.decompressobj(_GZIP_FORMAT)
    for start in range(0, len(body), _SLICE):
        data = body[start : start + _SLICE]
        # Zeros may follow a member.
        while data := data.lstrip(b"\0") if member.eof else data:
            if member.eof:
                member = zlib.decompressobj(_GZIP_FORMAT)
            try:
                inflated += member.decompress(data, limit + 1 - len(inflated))
            except zlib.error:
                raise Unreadable(_NOT_GZIP) from None
            if len(inflated) > limit:
                raise TooLarge(f"the body inflates to more than {limit:,} bytes")
            data = member.unused_data
    if not member.eof:
        raise Unreadable(_NOT_GZIP)
    return bytes(inflated)
