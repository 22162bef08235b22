"""Parquet and Arrow files, measured before they are expanded: kilobytes can hold gigabytes."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from mcqa_core.errors import UserError
from mcqa_core.questions.reading.table import BYTES_PER_CELL, check_row_count, check_size

BATCH_ROWS = 2048
# A compressed Arrow buffer is its original size, as an int64, and then an LZ4 or Zstandard frame.
FRAME = re.compile(rb"(?:\x04\x22\x4d\x18|\x28\xb5\x2f\xfd)(?<=(.{5})\0{3}.{4})(?!\0{4})", re.S)


def read_rows(data: bytes, format: str) -> list[dict[str, Any]]:
    try:
        if format == "Parquet":
            return convert_batches(_read_parquet(pa.BufferReader(data)))
        check_size(sum(int.from_bytes(frame[1], "little") for frame in FRAME.finditer(data)))
        if not data.startswith(b"ARROW1"):  # a stream, as Hugging Face writes
            return convert_batches(pa.ipc.open_stream(data))
        file = pa.ipc.open_file(data)
        return convert_batches(map(file.get_batch, range(file.num_record_batches)))
    except (pa.ArrowException, OSError, ValueError, LookupError, OverflowError) as error:
        raise UserError(f"it is not a readable {format} file ({error}). Save it again.") from error


def _read_parquet(source: pa.BufferReader) -> Iterator[pa.RecordBatch]:
    metadata = pq.read_metadata(source)
    check_row_count(metadata.num_rows)
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    chunks = [group.column(index) for group in groups for index in range(group.num_columns)]
    check_size(sum(c.total_uncompressed_size for c in chunks), sum(c.num_values for c in chunks))
    # Dictionary-encoded text stays encoded until it has been measured.
    encoded = {chunk.path_in_schema for chunk in chunks if chunk.has_dictionary_page}
    file = pq.ParquetFile(source, read_dictionary=sorted(encoded))
    compact = (x for group in range(len(groups)) for x in file.iter_batches(BATCH_ROWS, [group]))
    deque(_check_batches(compact), maxlen=0)
    # Those batches each hold a copy of the dictionary, and are slow to convert.
    return pq.ParquetFile(source).iter_batches(BATCH_ROWS)


def convert_batches(batches: Iterable[pa.RecordBatch]) -> list[dict[str, Any]]:
    checked = list(_check_batches(batches))
    for batch in checked:  # reads each string, so the size check comes first
        batch.validate(full=True)
    return [row for batch in checked for row in batch.to_pylist(maps_as_pydicts="strict")]


def _check_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    row_count = size = 0
    for batch in batches:
        check_row_count(row_count := row_count + batch.num_rows)
        batch.validate()
        check_size(size := size + sum(_measure_values(column).sum() for column in batch.columns))
        yield batch


def _measure_values(array: Any) -> np.ndarray:
    """The bytes of each value once expanded. Values may share storage, so `nbytes` is too low."""
    check_size(cell_count=len(array))
    window = slice(array.offset, array.offset + len(array))
    sizes: Any = 0
    match array:
        case pa.ExtensionArray():
            sizes = _measure_values(array.storage)
        case pa.StructArray():
            sizes = sum(map(_measure_values, array.flatten()))
        case pa.UnionArray():  # an upper bound
            fields = map(array.field, range(len(array.type)))
            sizes = max(_measure_values(field).max(initial=0) for field in fields)
        case pa.DictionaryArray():
            sizes = pc.take(_measure_values(array.dictionary), array.indices).fill_null(0)
        case pa.RunEndEncodedArray():
            run_indices = np.searchsorted(array.run_ends, np.r_[window], "right")
            sizes = _measure_values(array.values)[run_indices]
        case pa.FixedSizeListArray():
            sizes = _measure_values(array.cast(pa.large_list(array.type.value_field)))
        case pa.ListArray() | pa.LargeListArray() | pa.ListViewArray() | pa.LargeListViewArray():
            totals = np.r_[0, _measure_values(array.values).cumsum()]
            starts = array.offsets.to_numpy()
            ends = starts + array.sizes if hasattr(array, "sizes") else starts[1:]
            sizes = totals[ends] - totals[starts[: len(array)]]
        case pa.StringViewArray() | pa.BinaryViewArray():  # 16 bytes, length first
            sizes = np.frombuffer(array.buffers()[1] or b"", np.uint32)[::4][window]
        case _ if "string" in str(array.type) or "binary" in str(array.type):
            sizes = pc.binary_length(array).fill_null(0)
    return np.broadcast_to(np.add(sizes, float(BYTES_PER_CELL)), len(array))
