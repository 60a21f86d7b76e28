"""Small archives and workbooks, as bytes."""

import io
import struct
import tarfile
import zipfile
from xml.sax.saxutils import escape

import openpyxl

NOT_AVAILABLE = "#N/A"  # written as an error, and not as text


def _bytes(content):
    return content.encode() if isinstance(content, str) else content


def zip_of(files):
    with zipfile.ZipFile(whole := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return whole.getvalue()


def tar_of(files, packing="", links=()):
    with tarfile.open(fileobj=(whole := io.BytesIO()), mode=f"w:{packing}") as archive:
        for name, target in links:
            info = tarfile.TarInfo(name)
            info.type, info.linkname = tarfile.SYMTYPE, str(target)
            archive.addfile(info)
        for name, content in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(_bytes(content))
            archive.addfile(info, io.BytesIO(_bytes(content)))
    return whole.getvalue()


def xlsx(**sheets):
    book = openpyxl.Workbook(write_only=True)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(whole := io.BytesIO())
    return whole.getvalue()


def ods(rows_repeated=1, cells_repeated=1, **sheets):
    def cell(value):
        kind = '"string"' if isinstance(value, str) else f'"float" office:value="{value}"'
        repeats = f'table:number-columns-repeated="{cells_repeated}"'
        text = f"<text:p>{escape(str(value))}</text:p>"
        return f"<table:table-cell {repeats} office:value-type={kind}>{text}</table:table-cell>"

    def row(cells, repeats):
        return f'<table:table-row table:number-rows-repeated="{repeats}">{cells}</table:table-row>'

    # LibreOffice fills up a sheet with empty cells.
    blank = row('<table:table-cell table:number-columns-repeated="16384"/>', 48_000)
    bodies = {name: "".join(row("".join(map(cell, r)), rows_repeated) for r in rows) for name, rows in sheets.items()}
    tables = "".join(f'<table:table table:name="{name}">{body}{blank}</table:table>' for name, body in bodies.items())
    spaces = (f'xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"' for n in ("office", "table", "text"))
    body = f"<office:body><office:spreadsheet>{tables}</office:spreadsheet></office:body>"
    content = f"<office:document-content {' '.join(spaces)}>{body}</office:document-content>"
    kind = "application/vnd.oasis.opendocument.spreadsheet"
    return zip_of({"mimetype": kind, "META-INF/manifest.xml": "<manifest/>", "content.xml": content})


def xls(**sheets):
    """Records of BIFF8, as the one stream of a compound file."""

    def record(kind, body=b""):
        return struct.pack("<HH", kind, len(body)) + body

    def section(kind, records):
        return record(0x809, struct.pack("<HH12x", 0x600, kind)) + b"".join(records) + record(0xA)

    def cell(row, column, value):
        place = struct.pack("<HHH", row, column, 0)
        if value == NOT_AVAILABLE:
            return record(0x205, place + b"\x2a\x01")
        if isinstance(value, str):
            return record(0x204, place + struct.pack("<HB", len(value), 1) + value.encode("utf-16-le"))
        return record(0x203, place + struct.pack("<d", value))

    def head(starts):
        entries = (struct.pack("<LHBB", at, 0, len(n), 0) + n.encode() for n, at in zip(sheets, starts, strict=True))
        return section(5, (record(0x85, entry) for entry in entries))

    bodies = [
        section(0x10, (cell(r, c, value) for r, row in enumerate(rows) for c, value in enumerate(row)))
        for rows in sheets.values()
    ]
    first = len(head([0] * len(sheets)))
    return _compound(head([first + sum(map(len, bodies[:n])) for n in range(len(bodies))]) + b"".join(bodies))


def _compound(stream):
    """A header, a sector for the chains of sectors, one for the directory, and eight for the stream."""

    def entry(name, kind, child, start, size):
        spelled = (name + "\0").encode("utf-16-le")
        return struct.pack("<64sHBBlll36xlQ", spelled, len(spelled), kind, 1, -1, -1, child, start, size)

    assert len(stream) <= 4096
    fields = struct.pack("<16x5H10x9l", 0x3E, 3, 0xFFFE, 9, 6, 1, 1, 0, 4096, -2, 0, -2, 0, 0)
    header = (bytes.fromhex("d0cf11e0a1b11ae1") + fields).ljust(512, b"\xff")
    chains = struct.pack("<10l", -3, -2, *range(3, 10), -2).ljust(512, b"\xff")
    directory = (entry("Root Entry", 5, 1, -2, 0) + entry("Workbook", 2, -1, 2, 4096)).ljust(512, b"\0")
    return header + chains + directory + stream.ljust(4096, b"\0")
