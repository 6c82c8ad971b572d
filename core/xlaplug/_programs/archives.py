"""Opens the zip archives that .npz and .pt2 files are, within limits on what they unpack to."""

import io
import struct
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager

from xlaplug._base import files
from xlaplug.errors import Error, InvalidArgumentError, ResourceExhaustedError

# Real weights shrink by far less, so a large archive of them passes.
_MAX_RATIO = 20
_CHUNK = 1 << 20
_END_RECORD, _COUNT_OFFSET = b"PK\5\6", 10
# Python cannot bound what one step of the other methods unpacks to.
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)


@contextmanager
def opened(data: bytes, path: str) -> Iterator[zipfile.ZipFile]:
    """Every failure inside the block becomes an error about the file."""
    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
        _check_directory(archive, data, path)
        yield archive
    except Error:
        raise
    except MemoryError:
        raise ResourceExhaustedError(
            f"Cannot read {path}: it does not fit in memory.", hint="Use a larger machine."
        ) from None
    except Exception as failure:
        raise InvalidArgumentError(
            f"Cannot read {path}: {str(failure)[:300] or 'it is cut short'}.",
            hint="Copy or save it again.",
        ) from None


def read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    with archive.open(member) as file:
        # Without a size, Python unpacks up to 1 GiB before it cuts that to the stated size.
        return file.read(member.file_size + 1)


def check_contents(data: bytes, path: str) -> None:
    """Compare each member with its checksum, which PyTorch's reader does not do."""
    with opened(data, path) as archive:
        # PyTorch writes 0 if it was told to compute no checksums.
        has_checksums = any(member.CRC for member in archive.infolist())
        for member in archive.infolist() if has_checksums else ():
            with archive.open(member) as file:
                size = sum(map(len, iter(lambda: file.read(_CHUNK), b"")))
            if size != member.file_size:
                raise zipfile.BadZipFile(f"{member.filename} is not of the stated size")


def _check_directory(archive: zipfile.ZipFile, data: bytes, path: str) -> None:
    members = archive.infolist()
    # Python drops members without a word if a length in their list is damaged. The count that the
    # archive's last record states has 16 bits, which are all set if there are more.
    (count,) = struct.unpack_from("<H", data, data.rindex(_END_RECORD) + _COUNT_OFFSET)
    is_whole = bool(members) or data.startswith(_END_RECORD)
    if not is_whole or count not in (len(members) & 0xFFFF, 0xFFFF):
        raise zipfile.BadZipFile("its list of members is damaged")
    if any(x.is_dir() and x.file_size for x in members):
        raise zipfile.BadZipFile("a folder in it has data")
    if any(x.compress_type not in _METHODS for x in members):
        raise InvalidArgumentError(
            f"{path} is damaged, or is compressed with another method than deflate.",
            hint="Save it again, as NumPy or PyTorch writes it.",
        )
    total = sum(x.file_size for x in members)
    if total > max(files.MAX_PIPED_BYTES, _MAX_RATIO * len(data)):
        raise InvalidArgumentError(
            f"{path} would unpack to {total:,} bytes, which is more than 2 GiB and more than "
            f"{_MAX_RATIO} times its size.",
            hint="Save it without compression.",
        )
