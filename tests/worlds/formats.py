"""Write a world's rows as users bring them. Each writer returns the options that its source needs."""

import csv
import gzip
import io
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import write_deltalake

CLOCKS = {
    "iso": lambda moment: f"{moment:%Y-%m-%dT%H:%M:%SZ}",
    "plain": lambda moment: f"{moment:%Y-%m-%d %H:%M:%S}",
    "offset": lambda moment: moment.tz_localize("UTC").tz_convert("Asia/Kolkata").isoformat(),
    "seconds": lambda moment: f"{moment.timestamp():.0f}",
    "milliseconds": lambda moment: f"{moment.timestamp() * 1_000:.0f}",
    "digits": lambda moment: f"{moment:%Y%m%d%H%M%S}",
}


def cells(rows, columns, clock):
    """The rows as text, with their times spelled by one of the clocks."""
    spelled = [
        bad if np.isnan(time) else CLOCKS[clock](pd.Timestamp(time, unit="s"))
        for time, bad in zip(rows.time, rows.bad_time, strict=True)
    ]
    return rows.assign(at=spelled)[columns].astype(object)


def delimited(delimiter=",", newline="\n", title="", header=str, quoting=csv.QUOTE_MINIMAL):
    def lines(table):
        def line(values):
            text = io.StringIO()
            csv.writer(text, delimiter=delimiter, lineterminator=newline, quoting=quoting).writerow(values)
            return text.getvalue()

        return title + line(map(header, table.columns)), [line(row) for row in table.to_numpy().tolist()]

    return lines


def documents(table):
    """Blank cells are null, and numbers are numbers."""

    def typed(name, text):
        is_number = name in ("score", "at") and text.replace(".", "").isdecimal()
        return json.loads(text) if is_number else text or None

    return [{name: typed(name, text) for name, text in row.items()} for row in table.to_dict("records")]


def json_lines(table):
    return "", [json.dumps(document) + "\n" for document in documents(table)]


# Formats that can grow. Each gives the file's head and its lines.
GROWING = {
    "csv": delimited(),
    "semicolons": delimited(";", "\r\n", "\ufeffLoan decisions\r\n\r\n", str.title),
    "tabs": delimited("\t", header=str.upper),
    "quoted": delimited(quoting=csv.QUOTE_ALL),
    "json lines": json_lines,
}


def _text(name):
    def write(table, path):
        head, lines = GROWING[name](table)
        path.write_bytes((head + "".join(lines)).encode())

    return write


def _arrow(table):
    return pa.table({name: pa.array([text or None for text in table[name]], pa.string()) for name in table})


def _gzip(table, path):
    path.write_bytes(gzip.compress(table.to_csv(index=False).encode()))


def _headless(table, path):
    table.to_csv(path, index=False, header=False)
    return {"columns": list(table.columns)}


def _json_list(table, path):
    path.write_text(json.dumps(documents(table), indent=1))


def _parquet(table, path):
    as_bytes = _arrow(table).cast(pa.schema(dict.fromkeys(table.columns, pa.binary())))
    pq.write_table(as_bytes, path, row_group_size=100)


def _folder(table, path):
    path.mkdir()
    for start in range(0, len(table), 150):
        part = table[start : start + 150]
        pq.write_table(_arrow(part.iloc[:, ::-1] if start else part), path / f"part-{start:04}.parquet")


def _delta(table, path):
    write_deltalake(path, _arrow(table[:50]))
    write_deltalake(path, _arrow(table), mode="overwrite")


def _workbook(table, path):
    with path.open("wb") as file:
        table.to_excel(file, index=False, startrow=2, engine="xlsxwriter")


def _arff(table, path):
    head = "@relation loans\n" + "".join(f"@attribute {name} string\n" for name in table) + "@data\n"
    lines = (",".join(f"'{text}'" if text else "?" for text in row) + "\n" for row in table.to_numpy())
    path.write_text(head + "".join(lines), "utf-8")


FINISHED = {name: _text(name) for name in GROWING} | {
    "gzip": _gzip,
    "headless": _headless,
    "json list": _json_list,
    "parquet": _parquet,
    "folder": _folder,
    "delta": _delta,
    "workbook": _workbook,
    "arff": _arff,
}
