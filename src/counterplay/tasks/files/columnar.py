"""Rows from Parquet and Arrow files, a batch at a time."""

import io
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from counterplay.errors import InputError
from counterplay.tasks import limits
from counterplay.tasks.files.json_text import nests_too_deeply
from counterplay.tasks.files.row import Row, make_row

_BATCH_ROWS = 64


def parquet_rows(stream: io.BufferedReader, file: str) -> Iterator[Row]:
    from pyarrow import parquet

    return _rows(lambda: parquet.ParquetFile(stream).iter_batches(_BATCH_ROWS, use_threads=False), file)


def arrow_rows(stream: io.BufferedReader, file: str) -> Iterator[Row]:
    from pyarrow import ipc

    def batches() -> Iterator[Any]:
        if stream.peek(6).startswith(b"ARROW1"):
            reader = ipc.open_file(stream)
            yield from map(reader.get_batch, range(reader.num_record_batches))
        else:
            yield from ipc.open_stream(stream)

    return _rows(batches, file)


def _rows(batches: Callable[[], Iterable[Any]], file: str) -> Iterator[Row]:
    import pyarrow

    count = 0
    try:
        for batch in batches():
            for start in range(0, batch.num_rows, _BATCH_ROWS):
                part = batch.slice(start, _BATCH_ROWS)
                large = part.nbytes > limits.MAX_ROW_CHARS
                if large and any(part.slice(i, 1).nbytes > limits.MAX_ROW_CHARS for i in range(len(part))):
                    rows, size = f"rows {count + 1} to {count + len(part)}", f"{limits.MAX_ROW_CHARS:,} bytes"
                    raise InputError(f"{file}, {rows}: one is longer than {size}. Split or remove it.")
                for fields in part.to_pylist():
                    count += 1
                    place = f"{file}, row {count}"
                    if nests_too_deeply(fields):
                        depth = f"{limits.MAX_NESTING} levels"
                        raise InputError(f"{place}: nested more than {depth} deep. Flatten or remove it.")
                    yield make_row(fields, place)
    except (pyarrow.ArrowException, OSError) as error:
        fault = str(error).partition("\n")[0]
        raise InputError(f"{file}, row {count + 1}: damaged or cut short ({fault}). Save it again.") from None
