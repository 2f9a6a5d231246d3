"""Read a body as its Content-Type and Content-Encoding headers declare: its media type, charset and compression."""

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
# These modules of Python's `encodings` package are not charsets, and some of them take quadratic time.
_NOT_CHARSETS = r".*_codec|.*_escape|aliases|idna|mbcs|oem|punycode|rot_13|undefined"
# Browsers give no real text for these two encodings, so Python's codec is used. Browsers map some charsets that mail
# still uses, such as ISO-2022-KR, to "replacement".
_NOT_READ_BY_BROWSERS = {"replacement", "x-user-defined"}
# Browsers read these charsets with more letters than Python's codec of the same name has.
_WIDER = {"gbk": "gb18030", "iso2022_jp": "iso2022_jp_ext"}

_GZIP_FORMAT = 16 + zlib.MAX_WBITS
# Gzip is read in small slices, because zlib copies the rest of a slice after each member, and a body may hold 200,000
# empty members. The gzip module takes 128 KB at a time, and so needs seconds for such a body.
_SLICE = 4096
_NOT_GZIP = "the body is declared as gzip, but is not gzip or is cut short"


def media_type(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


def charset_of(content_type: str) -> str:
    """Return the charset that the header declares, or "" for none."""
    declared = _CHARSET.search(content_type)
    return declared[1] if declared else ""


def is_utf8(data: bytes) -> bool:
    """Return whether the bytes are valid UTF-8. A NUL or an ESC byte is taken as a sign of UTF-16 or ISO-2022."""
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return b"\0" not in data and b"\x1b" not in data


def decode(data: bytes, charset: str, errors: str = "strict") -> str:
    """Decode the bytes in `charset`, or in UTF-8 if that is empty. Raises Unreadable."""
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
    """Encode an edited text with the codec and the byte-order mark that `original` has."""
    return mark_of(original) + text.encode(codec_of(charset, original), "xmlcharrefreplace")


def mark_of(data: bytes) -> bytes:
    """Return the byte-order mark that the bytes start with, if any."""
    return next(filter(data.startswith, BYTE_ORDER_MARKS), b"")


def codec_of(charset: str, data: bytes = b"") -> str:
    """Return the name of Python's codec for these bytes under that label, or "" if the label is not known."""
    label = charset.lower()
    # Mail programs declare US-ASCII by default, even for text in UTF-8.
    if label in ("", "utf-8", "utf8") or (label in ("ascii", "us-ascii") and is_utf8(data)):
        return "utf-8"
    codec = _look_up(label)
    return BYTE_ORDER_MARKS.get(mark_of(data), codec) if codec.startswith("utf-16") else codec


@lru_cache
def _look_up(label: str) -> str:
    """Return the codec that browsers use for a label, or else Python's own, as for mail's cp850 and UTF-7."""
    import webencodings  # type: ignore[import-untyped]  # A body in UTF-8 does not pay for this import.

    known = webencodings.lookup(label) or webencodings.lookup(_python_codec(label))
    if known is None or known.name in _NOT_READ_BY_BROWSERS:
        return _python_codec(label)
    name: str = known.codec_info.name
    return _WIDER.get(name, name)


def _python_codec(label: str) -> str:
    # Only known names are looked up. Python caches each name that it fails to find, so made-up ones could fill memory.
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
    """Return the 256 letters of a Windows code page, as browsers read it.

    An unassigned byte below 0xA0 is Latin-1's control character. Any other is U+FFFE, which `charmap_decode` refuses.
    """
    gaps = "".join(map(chr, range(0xA0))).ljust(256, "\ufffe")
    return "".join(bytes([byte]).decode(codec, "ignore") or gap for byte, gap in enumerate(gaps))


def inflate(body: bytes, limit: int) -> bytes:
    """Decompress a gzip body of one member or several. Raises TooLarge as soon as the result passes `limit` bytes."""
    inflated = bytearray()
    member = zlib.decompressobj(_GZIP_FORMAT)
    for start in range(0, len(body), _SLICE):
        data = body[start : start + _SLICE]
        while data:
            if member.eof:
                data = data.lstrip(b"\0")  # Gzip allows zeros as padding after a member.
                if not data:
                    break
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
