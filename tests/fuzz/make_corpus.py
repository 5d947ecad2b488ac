"""Writes the binary seeds of tests/fuzz/corpus. Those of plain text are edited in place."""

import gzip
import io
import json
import os
import pickle
import struct
import zipfile
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import torch

CORPUS = Path(__file__).parent / "corpus"


def write(target: str, name: str, contents: bytes) -> None:
    (CORPUS / target).mkdir(exist_ok=True)
    (CORPUS / target / name).write_bytes(contents)


def parquet(columns: dict[str, Any], **options: Any) -> bytes:
    """Bare and uncompressed unless asked, so that most mutations reach a decoder."""
    bare = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(columns), sink, store_schema=False, **(bare | options))
    return bytes(sink.getvalue())


def write_parquet() -> None:
    words = {"s": ["abc", "abd", None, "", "é\0", "abc"]}
    numbers = {"i": pa.array([1, -70000, None, 3, 3, 3], pa.int32())}
    decimals = {"d": [Decimal("1.5"), Decimal("-200.25"), None]}
    turn = {"role": "user", "content": "hi"}
    tables: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
        "plain": (words | numbers, {"row_group_size": 4}),
        "dictionary": (words | numbers, {"use_dictionary": True}),
        "nested": ({"m": [[turn, None], [], None], "l": [[[1], []], [None], []]}, {}),
        "version-2": ({"b": [[True, False], None], "u?": [1, 2]}, {"data_page_version": "2.0"}),
        "types": ({"b": [True], "f": [0.5], "u": pa.array([7], pa.uint64())}, {}),
        "map": ({"m?": pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int8())), "n": [1]}, {}),
        "decimal": (decimals, {"column_encoding": "BYTE_STREAM_SPLIT"}),
        "delta": (numbers, {"column_encoding": "DELTA_BINARY_PACKED"}),
        "lengths": (words, {"column_encoding": "DELTA_LENGTH_BYTE_ARRAY"}),
        "prefixes": (words, {"column_encoding": "DELTA_BYTE_ARRAY"}),
        "lz4": (words, {"compression": "lz4"}),
        "json": (
            {"j": pa.array(['{"a": [1.0]}'], pa.json_()), "t": pa.array([1], pa.timestamp("ms"))},
            {},
        ),
        "snappy": (words, {"compression": "snappy", "write_statistics": True}),
        "gzip": (words, {"compression": "gzip", "data_page_version": "2.0"}),
        "zstd": (words, {"compression": "zstd", "write_page_checksum": True}),
    }
    for name, (columns, options) in tables.items():
        write("parquet", name, parquet(columns, **options))


def folder(files: dict[str, bytes]) -> bytes:
    return b"\n".join(f"==> {name} <==\n".encode() + contents for name, contents in files.items())


def write_rows() -> None:
    table = 'prompt,chosen,rejected\r\n"é, 1",a,b\r\n'
    write("rows", "gzip", b"1\n" + gzip.compress(table.encode(), mtime=0))
    for codec in ("zstd", "lz4", "bz2"):
        packed = pa.BufferOutputStream()
        with pa.CompressedOutputStream(packed, codec) as file:
            file.write(table.encode())
        write("rows", codec, b"1\n" + bytes(packed.getvalue()))
    write("rows", "utf-8-sig", b"1\n" + table.encode("utf-8-sig"))
    for encoding in ("utf-16", "cp1252"):
        write("rows", f"refused-{encoding}", b"1\n" + table.encode(encoding))


def write_arrow() -> None:
    words = ["abc", None, "", "é, and more than a view holds"]
    tables = {
        "nested": {"m": [[{"role": "user", "n": 1.5}, None], []], "b": [True, None]},
        "views": {"s": pa.array(words, pa.string_view())},
        "dictionary": {"s": pa.array(words).dictionary_encode()},
        "types": {
            "d": [Decimal("1.5")],
            "t": pa.array([1], pa.timestamp("ns")),
            "f": pa.array([[1, 2]], pa.list_(pa.int8(), 2)),
            "j": pa.array(["[1]"], pa.json_()),
            "map?": pa.array([[("a", 1)]], pa.map_("string", "int8")),
        },
    }
    forms: list[tuple[str, Any, str | None]] = [(name, pa.ipc.new_stream, None) for name in tables]
    forms += [("dictionary", pa.ipc.new_file, codec) for codec in ("lz4", "zstd")]
    for name, new, codec in forms:
        table, sink = pa.table(tables[name]), pa.BufferOutputStream()
        with new(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression=codec)) as writer:
            writer.write_table(table)
        write("arrow", codec or name, bytes(sink.getvalue()))


def write_safetensors() -> None:
    def header(name: str) -> bytes:
        tensors = {
            "__metadata__": {"format": "pt"},
            name: {"dtype": "F32", "shape": [1, 2], "data_offsets": [0, 8]},
            "h": {"dtype": "BF16", "shape": [], "data_offsets": [8, 10]},
            "i": {"dtype": "I8", "shape": [2], "data_offsets": [10, 12]},
        }
        return json.dumps(tensors).encode()

    def whole(name: str) -> bytes:
        return struct.pack("<Q", len(header(name))) + header(name) + b"twelve bytes"

    index = b'{"weight_map": {"x": "a", "y": "b", "h": "a"}}'
    shards = {"model.safetensors.index.json": index, "a": whole("x"), "b": whole("y")}
    write("safetensors", "whole", whole("x"))
    write("safetensors", "header", header("x").replace(b"BF", b"F") + b"\ntwelve bytes")
    write("safetensors", "shards", folder(shards))


def write_quantized() -> None:
    state = b'{"shape": [2, 4], "blocksize": 4, "nested_blocksize": 2, "nested_offset": 1}'
    tensors = [
        ("n", "U8", [4, 1], 4),
        ("n.absmax", "U8", [2], 2),
        ("n.quant_map", "F16", [16], 32),
        ("n.nested_absmax", "F32", [1], 4),
        ("n.nested_quant_map", "F16", [256], 512),
        ("n.quant_state.bitsandbytes__nf4", "U8", [len(state)], len(state)),
        ("i.weight", "I8", [2, 2], 4),
        ("i.SCB", "F32", [2], 8),
        ("f", "F8_E4M3", [3, 2], 6),
        ("f_scale_inv", "F32", [2, 1], 8),
        ("m_blocks", "U8", [1, 1, 16], 16),
        ("m_scales", "U8", [1, 1], 1),
    ]
    header = {
        name: {"dtype": dtype, "shape": shape, "data_offsets": [0, size]}
        for name, dtype, shape, size in tensors
    }
    write("safetensors", "quantized", json.dumps(header).encode() + b"\n" + state.ljust(512, b"."))


def write_pickle() -> None:
    def saved(state: object, **options: Any) -> bytes:
        file = io.BytesIO()
        torch.save(state, file, **options)
        return file.getvalue()

    def pickled(state: object, protocol: int) -> bytes:
        archive = zipfile.ZipFile(io.BytesIO(saved(state, pickle_protocol=protocol)))
        return b"!" + archive.read("archive/data.pkl")

    matrix = torch.arange(6.0).reshape(2, 3)
    views = {"m": matrix, "row": matrix[1], "h": torch.ones(2).bfloat16(), "i": torch.tensor(1)}
    state = torch.nn.Linear(2, 1).half().state_dict()
    parameter = {"p": torch.nn.Parameter(matrix)}
    write("pickle", "zip", saved({"m": matrix}))
    write("pickle", "stream", saved(views, _use_new_zipfile_serialization=False))
    write("pickle", "views", pickled(views, 2))
    write("pickle", "state-dict", pickled(state, 4))
    write("pickle", "parameter", pickled(parameter, 5))
    write("pickle", "refused-import", b"!" + pickle.dumps({"f": os.getcwd}, 2))


def write_sentencepiece() -> None:
    def field(number: int, contents: bytes) -> bytes:
        return bytes([number << 3 | 2, len(contents)]) + contents

    kinds = {"<unk>": 2, "<s>": 3, "</s>": 3, "▁": 1, "a": 1, "▁▁": 1, "▁a": 1, "[u]": 4}
    model = b"".join(
        field(1, field(1, piece.encode()) + struct.pack("<BfBB", 0x15, -rank, 0x18, kind))
        for rank, (piece, kind) in enumerate(kinds.items())
    )
    model += field(2, b"\x18\x02") + field(3, b"\x20\x00")  # BPE, and runs of spaces are kept
    configs = {
        "sentencepiece": b'{"legacy": false, "add_bos_token": true}',
        "sentencepiece-llama": b'{"tokenizer_class": "LlamaTokenizer", "add_prefix_space": true}',
    }
    for name, config in configs.items():
        files = {"tokenizer.model": model, "tokenizer_config.json": config}
        write("tokenizer", name, "a  a</s>a[u] é\n".encode() + folder(files))


if __name__ == "__main__":
    write_arrow()
    write_parquet()
    write_pickle()
    write_rows()
    write_quantized()
    write_safetensors()
    write_sentencepiece()
