"""The files of a log, and the format and compression of each."""

import gzip
import zlib
from collections.abc import Iterator, Sequence
from compression import zstd
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple, Self, cast

from service.domain.errors import UserError
from service.offline.ingest.tables import FileFormat
from service.offline.workspace import Workspace

_FORMAT_BY_SUFFIX: dict[str, FileFormat] = {
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".tsv", ".tab"), "tsv"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), "xlsx"),
    ".csv": "csv",
}
_FORMAT_BY_SIGNATURE: dict[bytes, FileFormat] = {
    b"PAR1": "parquet",
    b"PK\3\4": "xlsx",
    b"{": "jsonl",
}
_COMPRESSION_BY_SIGNATURE = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}
_COMPRESSION_SUFFIXES = (".gz", ".zst", ".zstd")


class InputFile(NamedTuple):
    path: Path
    compression: str = "none"
    format: FileFormat = "csv"

    @classmethod
    def from_path(cls, path: Path, file_format: FileFormat | None) -> Self:
        """Use `file_format`, or else that of the suffix, or else that of the signature."""
        file = cls(path)
        file = file._replace(compression=file._match_signature(_COMPRESSION_BY_SIGNATURE, "none"))
        file_format = file_format or get_suffix_format(path)
        return file._replace(
            format=file_format or file._match_signature(_FORMAT_BY_SIGNATURE, "csv")
        )

    def open_bytes(self) -> IO[bytes]:
        if self.compression == "none":
            return self.path.open("rb")
        return cast("IO[bytes]", (gzip if self.compression == "gzip" else zstd).open(self.path))

    def _match_signature[T](self, values: dict[bytes, T], default: T) -> T:
        with translate_decompression_errors(self.path), self.open_bytes() as file:
            prefix = file.read(4)
        return next((value for key, value in values.items() if prefix.startswith(key)), default)


@contextmanager
def translate_decompression_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (EOFError, gzip.BadGzipFile, zlib.error, zstd.ZstdError) as error:
        raise UserError(f"{path.name} is truncated or corrupt: {error}") from None


def get_suffix_format(path: Path) -> FileFormat | None:
    name = path.stem if path.suffix.lower() in _COMPRESSION_SUFFIXES else path.name
    return _FORMAT_BY_SUFFIX.get(Path(name).suffix.lower())


def list_input_files(
    workspace: Workspace, paths: Sequence[Path], file_format: FileFormat | None
) -> list[InputFile]:
    """Return each distinct, non-empty file of `paths`, and of the directories among them."""
    files: dict[Path, InputFile] = {}
    for path in paths:
        if not (path.is_file() or path.is_dir()):
            raise UserError(f"{path} is not a file" if path.exists() else f"{path} does not exist")
        members = _list_shards(workspace, path) if path.is_dir() else [path]
        shards = [InputFile.from_path(m, file_format) for m in members if m.stat().st_size]
        if len(formats := sorted({shard.format for shard in shards})) > 1:
            raise UserError(f"{path} has files in the formats {formats}: pass the files of one log")
        files |= {shard.path.resolve(): shard for shard in shards}
    if not files:
        raise UserError(f"{paths[0].name} is empty")
    return list(files.values())


def _list_shards(workspace: Workspace, directory: Path) -> list[Path]:
    """Skip hidden files and markers such as `_SUCCESS`, as Hadoop and Spark do."""
    paths = [
        path
        for path in sorted(directory.rglob("*", recurse_symlinks=True))
        if path.is_file()
        and not any(part.startswith((".", "_")) for part in path.relative_to(directory).parts)
    ]
    shards = [path for path in paths if get_suffix_format(path)] or paths
    if skipped_paths := sorted(set(paths) - set(shards)):
        workspace.print_note(
            f"{directory}: skipped {len(skipped_paths):,} files without a table's suffix, "
            f"such as {skipped_paths[0].name}"
        )
    return shards
