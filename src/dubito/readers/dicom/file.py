"""An open DICOM file, whose frames are read from disk one at a time."""

import io
import math
import os
from collections.abc import Iterator, Sequence
from typing import BinaryIO, NamedTuple

import numpy as np
from pydicom import Dataset, uid
from pydicom.datadict import keyword_for_tag
from pydicom.encaps import generate_fragments, generate_frames, parse_basic_offsets
from pydicom.filereader import read_partial
from pydicom.pixels import as_pixel_options, get_decoder
from pydicom.tag import BaseTag

from dubito.readers import formats
from dubito.readers.dicom import agreement, documents, mosaic
from dubito.readers.dicom.compressed import decode_frame, plugin_for
from dubito.readers.dicom.header import frame_count, sop_class

_PIXEL_TAGS = (0x7FE00008, 0x7FE00009, 0x7FE00010)
_ITEM = b"\xfe\xff\x00\xe0"
_UNDEFINED_LENGTH = 0xFFFFFFFF
_CONTAINERS = {b"G": "mpegts", b"\x00\x00\x01\xba": "mpeg"}
_CODECS = {"MPEG2": "mpegvideo", "H.264": "h264", "H.265": "hevc"}


class Frame(NamedTuple):
    stored: np.ndarray
    colour_space: str  # of `stored`, which after decompression may not be the header's
    header: Dataset
    number: int  # within its file, from 0


class DicomFile:
    def __init__(self, file: BinaryIO) -> None:
        self._length = 0
        self._options: dict = {}
        file.seek(0)
        self.header = header = read_partial(file, self._note_pixel_data, force=True)
        if not header.get("Rows") or not header.get("Columns"):
            if instead := documents.no_image(header):
                raise formats.NotACaseRefusal(f"{instead}, not an image to classify")
            kind = getattr(sop_class(header), "name", "no known class")
            raise formats.Refusal(f"DICOM with no pixel data ({kind}): not an image, or truncated")
        self.count = frame_count(header)
        if self.count > 1 and sop_class(header) == uid.VLWholeSlideMicroscopyImageStorage:
            raise formats.SlideRefusal
        formats.check_size(header.Columns, header.Rows)
        self._syntax = _transfer_syntax(header)
        inflated = self._syntax == uid.DeflatedExplicitVRLittleEndian
        self._file: BinaryIO = header.buffer if inflated else file  # type: ignore[assignment]
        self._start = self._file.tell() + (12 if self._options.get("pixel_vr") else 8)

    @property
    def is_video(self) -> bool:
        return self._syntax in uid.MPEGTransferSyntaxes

    @property
    def has_resolution_levels(self) -> bool:
        return self._syntax in (uid.JPEG2000, uid.JPEG2000Lossless)

    @property
    def has_frames(self) -> bool:
        """Whether it is a volume or a clip. A segmentation's frames are neither."""
        several = self.count > 1 or self.is_video or mosaic.is_mosaic(self.header)
        return several and not documents.is_segmentation(self.header)

    def video(self) -> tuple[BinaryIO, str]:
        """The stream that it wraps, and FFmpeg's name for that stream's format."""
        self._file.seek(self._start)
        parse_basic_offsets(self._file)
        stream = b"".join(generate_fragments(self._file))
        if formats.recognise(stream[: formats.HEAD_BYTES]) == "mp4":
            return io.BytesIO(stream), "mp4"
        containers = (name for start, name in _CONTAINERS.items() if stream.startswith(start))
        bare = (name for start, name in _CODECS.items() if start in self._syntax.name)
        return io.BytesIO(stream), next(containers, None) or next(bare)

    def frames(self, numbers: Sequence[int], least_side: int | None = None) -> Iterator[Frame]:
        """The frames with these numbers, which ascend. `least_side` is as in `decode_frame`."""
        if not self._length:
            raise formats.Refusal("DICOM with no pixel data: truncated, or saved as a header alone")
        options = as_pixel_options(self.header, **self._options)
        if self._syntax in uid.UncompressedTransferSyntaxes:
            return self._uncompressed(numbers, options)
        return self._compressed(numbers, options, least_side)

    def _note_pixel_data(self, tag: BaseTag, representation: str | None, length: int) -> bool:
        if tag in _PIXEL_TAGS:
            self._length = length
            self._options = {"pixel_keyword": keyword_for_tag(tag), "pixel_vr": representation}
        return tag in _PIXEL_TAGS

    def _uncompressed(self, numbers: Sequence[int], options: dict) -> Iterator[Frame]:
        options["correct_unused_bits"] = False
        # It spares a copy. Of other pixels, pydicom may warn that it has to make one.
        options["view_only"] = (self.header.SamplesPerPixel, self.header.BitsAllocated) == (1, 16)
        space = self.header.PhotometricInterpretation
        if halved := space in ("YBR_FULL_422", "YBR_PARTIAL_422"):
            options["photometric_interpretation"] = "YBR_FULL_422"  # the one that pydicom unpacks
        self._check_length(samples=2 if halved else self.header.SamplesPerPixel)
        for number in numbers:
            if self.header.BitsAllocated == 1:
                yield Frame(self._bits(number), space, self.header, number)
                continue
            self._file.seek(self._start)
            words, _ = get_decoder(self._syntax).as_array(
                self._file, index=number, raw=True, **options
            )
            stored = agreement.stored_bits(words, self.header)
            if number == numbers[len(numbers) // 2] and not halved:
                agreement.check_layout(stored, self.header)
            yield Frame(stored, space, self.header, number)

    def _bits(self, number: int) -> np.ndarray:
        """A frame of one bit a pixel. pydicom 3.0 fails on one that starts inside a byte."""
        pixels = self.header.Rows * self.header.Columns
        start, skipped = divmod(number * pixels, 8)
        self._file.seek(self._start + start)
        packed = np.frombuffer(self._file.read(pixels // 8 + 2), np.uint8)
        bits = np.unpackbits(packed, bitorder="little")[skipped : skipped + pixels]
        return bits.reshape(self.header.Rows, self.header.Columns)

    def _check_length(self, samples: int) -> None:
        if self._length == _UNDEFINED_LENGTH:
            raise agreement.disagreement("it says that they are not compressed, but they are")
        header = self.header
        pixel = samples * header.BitsAllocated / 8
        frame = header.Rows * header.Columns * pixel
        needed = math.ceil(frame * self.count)
        self._file.seek(0, os.SEEK_END)
        present = min(self._length, self._file.tell() - self._start)
        if present < needed:
            cause = f"it has {present:,} bytes of pixels, and its header describes {needed:,}"
            raise formats.Refusal(f"damaged or truncated: {cause}")
        if present - needed >= max(frame, 2):
            raise _wrong_count(self.count, int(present // frame))
        # Writers pad with zeros. Other bytes, enough for a row or a column, are part of a picture.
        self._file.seek(self._start + needed)
        spare = self._file.read(present - needed)
        if len(spare) >= max(min(header.Rows, header.Columns) * pixel, 2) and any(spare):
            raise agreement.disagreement(f"it describes {needed:,} bytes, but has {present:,}")

    def _compressed(
        self, numbers: Sequence[int], options: dict, least_side: int | None
    ) -> Iterator[Frame]:
        plugin = plugin_for(self._syntax, options["bits_stored"])
        self._file.seek(self._start)
        if self._file.read(4) != _ITEM:
            raise agreement.disagreement("it says that they are compressed, but they are not")
        self._file.seek(self._start)
        source = self._file if self._length == _UNDEFINED_LENGTH else self._file.read(self._length)
        offsets = options.pop("extended_offsets", None)
        wanted, found = set(numbers), 0
        streams = generate_frames(source, number_of_frames=self.count, extended_offsets=offsets)
        for found, stream in enumerate(streams, 1):
            if found - 1 in wanted:
                place = self._file.tell()
                stored, space = decode_frame(stream, self._syntax, plugin, options, least_side)
                if self._syntax == uid.RLELossless:  # the one stream that does not state its size
                    agreement.check_layout(stored, self.header)
                yield Frame(stored, space, self.header, found - 1)
                self._file.seek(place)  # the caller may have read other frames meanwhile
        if found != self.count:
            raise _wrong_count(self.count, found)


def _transfer_syntax(header: Dataset) -> uid.UID:
    if syntax := header.file_meta.get("TransferSyntaxUID"):
        return syntax
    implicit, little = header.original_encoding  # a file with no preamble often has no meta group
    explicit = uid.ExplicitVRLittleEndian if little else uid.ExplicitVRBigEndian
    return uid.ImplicitVRLittleEndian if implicit else explicit


def _wrong_count(stated: int, found: int) -> formats.Refusal:
    if found < stated:
        return formats.Refusal(f"truncated: it holds {found} of its {stated} frames")
    return agreement.disagreement(
        f"it describes {stated} of the {found} frames that they would fill, so the file is "
        "multi-frame, or of another size or depth"
    )
