"""Gets the passages out of a file of each kind that knowledge reads. This is work for a thread."""

import codecs
import io
import json
import re
import threading
import zipfile
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import groupby
from typing import Any, NamedTuple

from sennit.agents.retrieval.documents import NEWLINE, Passage, cut, cut_lines
from sennit.errors import InvalidValue, MissingExtra
from sennit.extend.checks import missing_extra
from sennit.tables import labelled_rows

MAX_FILE_BYTES = 100_000_000

# UTF-32's mark begins with that of UTF-16, so it comes first.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_OLD_OR_ENCRYPTED_OFFICE = b"\xd0\xcf\x11\xe0"
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_PDF_HYPHEN = re.compile("[\x02\ufffe](?:\r\n)?")
"""PDFium puts one of these where a word was broken at the end of a line."""
_pdfium_lock = threading.Lock()
"""PDFium must not be used by two threads at once, even for different documents."""


class Extract(NamedTuple):
    """An extract is what could be read of a file, with the reason if that is not all of it."""

    passages: list[Passage]
    problem: str = ""


def extract(name: str, data: bytes, encoding: str) -> Extract:
    """Read a file by the suffix of its name. Only a missing extra is raised."""
    suffix = ".pdf" if data.startswith(b"%PDF-") else name[name.rindex(".") :].lower()
    try:
        return _READERS[suffix](name, data, encoding)
    except InvalidValue as error:
        return Extract([], str(error))
    except MissingExtra:
        raise
    except ImportError as error:
        raise missing_extra("documents", f"A {suffix} file") from error
    except Exception as error:  # On a damaged file, these libraries raise errors of every kind.
        cause = f"{type(error).__name__}: {error}"
        return Extract([], f"it is damaged, or is no {suffix} file ({cause!a:.200}). Save it again.")


def _text(name: str, data: bytes, encoding: str) -> Extract:
    return Extract(cut(name, _decoded(data, encoding)))


def _decoded(data: bytes, encoding: str) -> str:
    if data.startswith((b"{\\rtf", b"PK\x03\x04", _OLD_OR_ENCRYPTED_OFFICE)):
        raise InvalidValue("it is an RTF, Office or ZIP file, whatever its name. Save it as text.")
    encoding = next((its for mark, its in _BYTE_ORDER_MARKS.items() if data.startswith(mark)), encoding)
    fix = "Save it so, or give `encoding=`, such as 'gbk', 'cp1252' or 'utf-16'."
    try:
        text = data.decode(encoding)
    except UnicodeError as error:
        line = len((data[: getattr(error, "start", 0)] + b".").splitlines())
        raise InvalidValue(f"line {line} is not {encoding} text. {fix}") from None
    text = text.lstrip("\ufeff").rstrip("\0\x1a")
    if "\0" in text:
        line = len(NEWLINE.split(text.partition("\0")[0]))
        raise InvalidValue(f"line {line} has a NUL character, so it is not {encoding} text. {fix}")
    return text


def _table(name: str, data: bytes, encoding: str) -> Extract:
    """Make a passage of each row, in which each cell has its column's name."""
    lines = io.StringIO(_decoded(data, encoding), newline=None).readlines()
    try:
        rows = list(labelled_rows(name, lines)) if lines else []
    except InvalidValue:  # with no clear header, each line is searched as it stands
        rows = [(number, line.strip()) for number, line in enumerate(lines, 1)]
    return Extract([p for line, text in rows for p in cut_lines(name, "", [(line, " ".join(text.split()))])])


def _json(name: str, data: bytes, encoding: str) -> Extract:
    """Write a line for each value. Each object in a list starts a passage, with its path as the heading."""
    values = list(_json_values(_decoded(data, encoding)))
    leaves = enumerate(_leaves(values[0] if len(values) == 1 else values, "", ""), 1)
    passages: list[Passage] = []
    for record, group in groupby(leaves, key=lambda leaf: leaf[1][0]):
        lines = [(number, _one_line(text)) for number, (_, text) in group]
        passages += cut_lines(name, _one_line(record)[-200:], lines)
    return Extract(passages)


def _json_values(text: str) -> Iterator[Any]:
    """Yield the one value of a JSON file, or each of a JSON Lines file. Numbers stay as they were written."""
    decoder, at = json.JSONDecoder(parse_int=str, parse_float=str, strict=False), 0
    visible = re.compile(r"[^\s\ufeff]")
    while start := visible.search(text, at):
        try:
            value, at = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            raise InvalidValue(f"line {error.lineno} is not valid JSON: {error.msg}. Mend it.") from None
        yield value


def _leaves(value: Any, record: str, path: str) -> Iterator[tuple[str, str]]:
    """Yield each plain value as "path: value", with the path of the nearest object that is in a list."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, record, f"{path}.{key}" if path else key)
    elif isinstance(value, list):
        for number, item in enumerate(value, 1):
            if isinstance(item, dict | list):
                yield from _leaves(item, " > ".join(filter(None, [record, f"{path} #{number}".strip()])), "")
            else:
                yield from _leaves(item, record, path)
    else:
        text = value if isinstance(value, str) else json.dumps(value)
        yield record, f"{path}: {text}" if path else text


def _one_line(text: str) -> str:
    return " ".join(_UNSTORABLE.sub("\ufffd", text).split())


def _html(name: str, data: bytes, encoding: str) -> Extract:
    from bs4.dammit import EncodingDetector

    declared = EncodingDetector.find_declared_encoding(data, is_html=True)
    try:
        encoding = codecs.lookup(declared or encoding).name
    except LookupError:
        raise InvalidValue(f"it declares the unknown encoding {declared!a}. Save it as UTF-8.") from None
    # Browsers read these as the larger encodings that grew out of them.
    encoding = {"ascii": "cp1252", "iso8859-1": "cp1252", "gb2312": "gb18030"}.get(encoding, encoding)
    if passages := _html_passages(name, _decoded(data, encoding)):
        return Extract(passages)
    return Extract([], "it has no text. If scripts draw the page, save it from a browser." if data else "")


def _html_passages(name: str, html: str) -> list[Passage]:
    """Keep all of a page's text but its menus, with its headings, lists and tables."""
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    page = BeautifulSoup(io.StringIO(html), "html.parser")
    for unseen in page(["script", "style", "template", "nav", "svg"]):
        unseen.extract()
    converter = MarkdownConverter(
        heading_style="atx",
        strip=["a", "img", "b", "strong", "i", "em"],
        escape_asterisks=False,
        escape_underscores=False,
        table_infer_header=True,
    )
    return cut(name, _UNSTORABLE.sub("\ufffd", converter.convert_soup(page)))


def _docx(name: str, data: bytes, encoding: str) -> Extract:
    import mammoth

    if data.startswith(_OLD_OR_ENCRYPTED_OFFICE):
        raise InvalidValue("it has a password, or is an old .doc file. Save it as .docx with no password.")
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if (
            sum(part.file_size for part in archive.infolist() if "/media/" not in part.filename)
            > MAX_FILE_BYTES
        ):
            raise InvalidValue(f"it unpacks to more than {MAX_FILE_BYTES // 10**6} MB. Split it.")
    no_images = mammoth.images.img_element(lambda _: {})
    html = mammoth.convert_to_html(io.BytesIO(data), convert_image=no_images).value
    passages = _html_passages(name, html)
    is_scan = not passages and "<img" in html
    return Extract(passages, "it has only pictures, as a scan does. Run OCR on it." if is_scan else "")


def _pdf(name: str, data: bytes, encoding: str) -> Extract:
    passages: list[Passage] = []
    unread: list[int] = []
    for page, text in enumerate(_pdf_pages(data), 1):
        if text is None:
            unread.append(page)
        else:
            lines = enumerate(map(_one_line, NEWLINE.split(_PDF_HYPHEN.sub("", text))), 1)
            passages += cut_lines(name, "", lines, page)
    if not unread:
        return Extract(passages)
    pages = ", ".join(map(str, unread[:10])) + (f" and {len(unread) - 10:,} more" if unread[10:] else "")
    which = "it has" if not passages else f"pages {pages} have" if unread[1:] else f"page {pages} has"
    return Extract(passages, f"{which} no text that can be read, as in a scan. Run OCR on it.")


def _pdf_pages(data: bytes) -> list[str | None]:
    """Return each page's text, or None if it is damaged or shows something that is not text."""
    import pypdfium2

    def text_of(document: Any, index: int) -> str | None:
        try:
            with closing(document[index]) as page, closing(page.get_textpage()) as text_page:
                text: str = text_page.get_text_bounded()
                return None if not text.strip() and pypdfium2.raw.FPDFPage_CountObjects(page) else text
        except pypdfium2.PdfiumError:
            return None

    with _pdfium_lock:
        try:
            document = pypdfium2.PdfDocument(data)
        except pypdfium2.PdfiumError as error:
            if error.err_code in (pypdfium2.raw.FPDF_ERR_PASSWORD, pypdfium2.raw.FPDF_ERR_SECURITY):
                raise InvalidValue("it is encrypted. Save a copy that opens with no password.") from None
            raise
        with closing(document):
            return [text_of(document, index) for index in range(len(document))]


_READERS: dict[str, Callable[[str, bytes, str], Extract]] = {
    **dict.fromkeys((".md", ".markdown", ".mdx", ".txt", ".text", ".rst", ".adoc"), _text),
    **dict.fromkeys((".csv", ".tsv"), _table),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), _json),
    **dict.fromkeys((".html", ".htm", ".xhtml"), _html),
    ".docx": _docx,
    ".pdf": _pdf,
}
SUFFIXES = tuple(_READERS)
