"""Telling a file's format from its name and its first bytes."""

import re
import zlib
from contextlib import suppress
from itertools import islice, product
from os.path import splitext

from sparklr.errors import InputError, listing, suggestion
from sparklr.spark.formats.source import Source
from sparklr.storage.location import Location

FORMATS = ("parquet", "csv", "libsvm", "json", "orc", "table")
_ALIASES = {"tsv": "csv", "jsonl": "json", "ndjson": "json", "svm": "libsvm", "svmlight": "libsvm"}
_CONVERT = "Read it with {}, and save it with to_parquet"
_UNREADABLE = {
    rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01\x00": "a Stata file. " + _CONVERT.format("pandas.read_stata"),
    rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}LIB": "a SAS file. " + _CONVERT.format("pandas.read_sas"),
    rb"\$FL[23]@|(?s:.{0,60})SPSS PORT FILE": "an SPSS file. " + _CONVERT.format("pandas.read_spss"),
    rb"\x80[\x02-\x05]": "a Python pickle, which can run code when opened. Save the table with to_parquet",
    rb"ARROW1|FEA1|\xff{4}": "a Feather or Arrow file. " + _CONVERT.format("pandas.read_feather"),
    rb"RD[ABX][23]\n|X\n\0\0\0": "an R data file. Save the table with arrow::write_parquet or write.csv",
    rb"\x89HDF|\x93NUMPY|MATLAB \d": "an HDF5, NumPy or MATLAB file. Save the table as Parquet or CSV",
    rb"PK\x03\x04|PK\x05\x06": "a zip archive or an Excel workbook. Unzip it, or save the sheet as CSV",
    rb"\xd0\xcf\x11\xe0": "an Excel workbook. Save the sheet as CSV",
    rb"\x1f\x8b": "compressed with gzip. Rename it to end in .gz, in lower case, so that Spark knows",
    rb"BZh\d1AY": "compressed with bzip2. Rename it to end in .bz2, in lower case, so that Spark knows",
    rb"\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf": "compressed with xz, zstd or 7-Zip. Unpack it, or use gzip",
    rb"(?s).{257}ustar[\0 ]": "a tar archive. Unpack it",
    rb"Obj\x01|SQLite format|(?s:.{8})DUCK[^ -~]": "an Avro, SQLite or DuckDB file. Convert it to Parquet",
    rb"%PDF-": "a PDF document, not a table",
    rb"(\xef\xbb\xbf)?\s*```": "Markdown. Remove the lines of ``` around the table",
    rb"\|.*\n\|[ :]*-{2,}": "a Markdown table. Save it as CSV",
    rb"(?i)(\s|%.*+)*+@relation\s": "a Weka ARFF file. Read it with scipy.io.arff, and save it as Parquet",
    rb"version https://git-lfs": "a Git LFS pointer. Fetch the data with git lfs pull",
    rb"(?i)\s*<(!doctype|html|\?xml)": "a web page or XML, not a table. Check the download",
}
_SIGNATURES = {
    "parquet": rb"PAR1[\x00-\x1f]",
    "orc": rb"(?s)ORC.{0,256}?[\x00-\x08]",
    "json": rb"(\xef\xbb\xbf)?\s*((\[\s*)?\{\s*[\"}]|\[\s*\[)",
    # Rows may be all zeros, and so hold only a label.
    "libsvm": rb"(\xef\xbb\xbf)?(\s|#.*+|[-+.\d]++[ \t]*+[\r\n])*+([-+.,\deE]+[ \t]+)?(qid:\S+\s+)?"
    rb"\d+:[-+.\w]+([ \t]+\d+:|[ \t]*([\r\n#]|\Z))",
}


def named_format(name: str | None) -> str | None:
    if name is None:
        return None
    form = _ALIASES.get(name.lower(), name.lower())
    if form not in FORMATS:
        raise InputError(f"Unknown format {name!r}: use one of {listing(FORMATS)}.{suggestion(name, FORMATS)}")
    return form


def _by_extension(name: str) -> str | None:
    stem, _, extension = re.sub(r"\.(gz|bz2)$", "", name.lower()).rpartition(".")
    form = _ALIASES.get(extension, extension)
    return form if stem and form in FORMATS and form != "table" else None


def format_of(source: Source, given: str | None) -> str:
    file = source.first_file
    named = given or _by_extension(file.name)
    if named in ("parquet", "orc") and source.location != file:
        return named
    head = source.head(file)
    if not head.strip() and len(source.files) <= 1:
        raise InputError(f"{source.name} is empty: it has no rows.")
    _refuse_unreadable(file, head)
    seen = next((form for form, signature in _SIGNATURES.items() if re.match(signature, head)), None)
    if given and seen == "parquet" != given:
        raise InputError(f"{file} is Parquet, not {given}. Leave out `format`.")
    form = seen if seen == "parquet" else named or seen or "csv"
    if form not in ("parquet", "orc"):
        # A folder's other files would be read as text too, and fail for a reason that is harder to see.
        for other in islice({splitext(other.name)[1]: other for other in source.files}.values(), 8):
            _refuse_unreadable(other, b"" if other == file else source.head(other))
    return form


def _refuse_unreadable(file: Location, head: bytes) -> None:
    heads = [head]
    with suppress(zlib.error):  # R and pandas compress their own formats, and no renaming would help those
        heads.insert(0, zlib.decompressobj(wbits=31).decompress(head, 1024))
    for start, (signature, what) in product(heads, _UNREADABLE.items()):
        if re.match(signature, start):
            raise InputError(f"{file} is {what}.")
