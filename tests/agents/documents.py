"""Makes small PDF and Word files."""

import io
import zipfile

_WORD = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"


def pdf(*pages, encrypted=False):
    """A page is its text, or None for one that only has a picture, as a scan does."""
    picture = "q 99 0 0 99 0 0 cm BI /W 1 /H 1 /BPC 8 /CS /G ID x EI Q"
    kids = " ".join(f"{4 + 2 * n} 0 R" for n in range(len(pages)))
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        f"<</Type/Pages/Kids[{kids}]/Count {len(pages)}>>",
        "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>",
    ]
    for text in pages:
        lines = "".join(f"({line}) Tj T* " for line in (text or "").splitlines())
        stream = picture if text is None else f"BT /F1 12 Tf 14 TL 20 700 Td {lines}ET"
        objects += [
            f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]/Contents {len(objects) + 2} 0 R"
            "/Resources<</Font<</F1 3 0 R>>>>>>",
            f"<</Length {len(stream)}>>stream\n{stream}\nendstream",
        ]
    out, table = "%PDF-1.4\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        table += f"{len(out):010} 00000 n \n"
        out += f"{number} 0 obj\n{body}\nendobj\n"
    lock = f"/Encrypt<</Filter/Standard/V 1/R 2/P -4/O<{'1' * 64}>/U<{'2' * 64}>>>" if encrypted else ""
    trailer = f"<</Size {len(objects) + 1}/Root 1 0 R{lock}>>"
    return f"{out}{table}trailer\n{trailer}\nstartxref\n{len(out)}\n%%EOF\n".encode()


def docx(*blocks):
    """A block is a paragraph, a heading such as "# Title", or a table as a list of rows."""

    def xml(block):
        if isinstance(block, list):
            rows = ("".join(f"<w:tc>{xml(cell)}</w:tc>" for cell in row) for row in block)
            return f"<w:tbl>{''.join(f'<w:tr>{row}</w:tr>' for row in rows)}</w:tbl>"
        style = '<w:pPr><w:pStyle w:val="Heading1"/></w:pPr>' if block.startswith("# ") else ""
        return f"<w:p>{style}<w:r><w:t>{block.removeprefix('# ')}</w:t></w:r></w:p>"

    body = f'<w:document xmlns:w="{_WORD}"><w:body>{"".join(map(xml, blocks))}</w:body></w:document>'
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr("word/document.xml", body)
    return data.getvalue()
