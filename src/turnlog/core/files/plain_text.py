"""Decodes a text file that is not Unicode. It runs in the converter's process.

The text is read as one of the Windows code pages, or as Chinese, Japanese or Korean. That is a guess, and can be wrong
if the file has few non-ASCII letters. Mac, DOS, KOI8 and ISO 8859 encodings are not detected.
"""

import codecs
import re

import chardet

from turnlog.core.files.versions import ModelVersion, UnreadableFile
from turnlog.util.text_files import decode_text

# chardet reports the ISO encodings as their Windows supersets. Without them it reads Turkish names as Western.
WESTERN = ("cp1252", "cp1254", "iso8859-1", "iso8859-9")
# What office software saves. Each further candidate makes a short file more likely to be misread.
ENCODINGS = (*WESTERN, *(f"cp{page}" for page in range(1250, 1259)), "cp874", "cp932", "cp949", "gb18030", "big5hkscs")

# £, ¥, ¼, ½, ¾ and m³ outside any word. With a full stop after it, the byte of £ may be the Polish initial Ł.
_WESTERN_SIGNS = re.compile(rb"(?<![A-Za-z\x80-\xff])(?:[\xa3\xa5\xbc-\xbe]|c?m\xb3)(?![.@-{\x80-\xff])")
_ASCII = bytes(range(128))


def read(content: bytes, encoding: str) -> ModelVersion:
    """`encoding` is the one that the uploader named, or empty."""
    encoding = encoding or _detect(content)
    try:
        text = decode_text(content, encoding).encode()
    except UnicodeError:
        raise UnreadableFile(f"is not valid {encoding} text. Name its encoding, or save it as UTF-8") from None
    except LookupError:
        raise UnreadableFile(f"cannot be read as {encoding}: there is no such encoding") from None
    return ModelVersion(text, encoding=codecs.lookup(encoding).name.replace("cp125", "windows-125"))


def _detect(content: bytes) -> str:
    # chardet knows letters and not prices, and would read £5 as Ł5. A stray sign in a long text proves nothing.
    has_prices = 20 * len(_WESTERN_SIGNS.findall(content)) >= len(content.translate(None, _ASCII))
    candidates = WESTERN if has_prices else ENCODINGS
    result = chardet.detect(content, include_encodings=candidates, max_bytes=len(content), prefer_superset=True)
    return str(result["encoding"])
