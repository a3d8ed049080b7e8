"""The files and the small models that are timed. Each is made once, when first asked for.

The large files are synthetic: real pictures, enlarged, with noise where a detector would add it.
"""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import nibabel
import numpy as np
import pydicom
from PIL import Image

from benchmarks.speed.timing import cost_of

QUICK = ("--preset", "fast", "--set", "splits.test=0", "--set", "damaged_copies=100")
QUICK += ("--max-error", "none")
_PHONE, _PHOTOGRAPH, _X_RAY, _CT = (4000, 3000), (6000, 4000), (2500, 3000), (512, 512)
_SLICES = 100


@dataclass(frozen=True)
class Workbench:
    data: Path
    work: Path

    def made(self, name: str, make: Callable[[Path], object]) -> Path:
        if not (path := self.work / name).exists():
            self.work.mkdir(parents=True, exist_ok=True)
            make(draft := self.work / f"draft-{name}")
            draft.rename(path)
        return path

    def skin(self, split: str, count: int, large: bool = False) -> Path:
        """Class folders of `count` melanoma images, as they are or of 12 megapixels."""

        def make(folder: Path) -> None:
            paths = sorted((self.data / "melanoma" / split).glob("*/*"))
            for path in paths[:: len(paths) // count][:count]:
                copy = folder / path.parent.name / path.name
                copy.parent.mkdir(parents=True, exist_ok=True)
                if large:
                    enlarged = Image.open(path).resize(_PHONE, Image.Resampling.BILINEAR)
                    _noisy(enlarged, 5).save(copy, quality=90)
                else:
                    shutil.copyfile(path, copy)

        return self.made(f"{split}-{count}{'-large' if large else ''}", make)

    def files(self) -> dict[str, Path]:
        """One file of each kind that is a single image."""
        small = min(self.skin("test", 48).glob("*/*"))
        enlarged = Image.open(small).resize
        return {
            "JPEG, 300 pixels": small,
            "JPEG, 24 megapixels, smooth": self.made(
                "smooth.jpg", lambda path: enlarged(_PHOTOGRAPH).save(path, quality=90)
            ),
            "JPEG, 24 megapixels, noisy": self.made(
                "noisy.jpg", lambda path: _noisy(enlarged(_PHOTOGRAPH), 5).save(path, quality=90)
            ),
            "PNG, 7.5 megapixels, 16 bits": self.made(
                "x-ray.png", lambda path: self._x_ray(_X_RAY).save(path, compress_level=1)
            ),
            "DICOM, 300 pixels": self.made("small.dcm", lambda x: self._dicom(x, (300, 300))),
            "DICOM, 7.5 megapixels": self.made("x-ray.dcm", lambda x: self._dicom(x, _X_RAY)),
            "JPEG 2000 DICOM, 3.6 megapixels": self.data / "formats" / "RG1_J2KI.dcm",
        }

    def volumes(self) -> dict[str, Path | dict[str, list[Path]]]:
        """As `predict` takes them."""

        def nifti(path: Path) -> None:
            planes = [np.asarray(_noisy(self._x_ray(_CT), 50), np.int16)] * _SLICES
            nibabel.Nifti1Image(np.dstack(planes), np.eye(4)).to_filename(path)

        def series(folder: Path) -> None:
            folder.mkdir()
            self._dicom(folder / "0.dcm", _CT)
            dataset = pydicom.dcmread(folder / "0.dcm")
            for number in range(_SLICES):
                dataset.SOPInstanceUID = f"2.25.{number + 1}"
                dataset.ImagePositionPatient, dataset.PixelSpacing = [0, 0, number], [1, 1]
                dataset.ImageOrientationPatient = [1, 0, 0, 0, 1, 0]
                dataset.save_as(folder / f"{number}.dcm")

        return {
            "NIfTI, 512 x 512 x 100": self.made("volume.nii.gz", nifti),
            "DICOM series, the same size": {"a": sorted(self.made("series", series).iterdir())},
            "MP4 clip": self.data / "formats" / "patient_25_R1.mp4",
        }

    def tissue(self, as_volumes: bool) -> Path:
        """Class folders of 24 cases, each four tiles: stacked as a volume, or laid as a slide."""

        def make(folder: Path) -> None:
            for kind in sorted(x for x in (self.data / "colorectal").iterdir() if x.is_dir())[-2:]:
                (folder / kind.name).mkdir(parents=True)
                tiles = np.stack([Image.open(x) for x in sorted(kind.iterdir())[:48]])
                for number, four in enumerate(np.split(tiles, 12)):
                    path = folder / kind.name / str(number)
                    if as_volumes:
                        nibabel.Nifti1Image(four[..., 1].T, np.eye(4)).to_filename(f"{path}.nii")
                    else:
                        mosaic = np.vstack([np.hstack(four[:2]), np.hstack(four[2:])])
                        Image.fromarray(mosaic).resize((448, 448)).save(f"{path}.png")

        return self.made("tissue-volumes" if as_volumes else "tissue-slides", make)

    def training(self, model: str) -> tuple[object, ...]:
        """The arguments of `dubito train`."""
        reduced = ("--set", "options.full_size=false")
        if model in ("volumes", "slides"):
            tiling = ("--tile", 224) if model == "slides" else ()
            return self.tissue(model == "volumes"), *QUICK, *reduced, *tiling
        if model == "certified":
            return (
                self.skin("train", 600),
                "--preset",
                "fast",
                "--set",
                "damaged_copies=600",
                *reduced,
            )
        view = ("--set", "options.full_size=true") if model == "full-size" else reduced
        return self.skin("train", 48), *QUICK, *view

    def model(self, name: str) -> Path:
        """One of `usual`, `full-size`, `certified`, `volumes` and `slides`."""
        return self.made(name, lambda path: cost_of("train", *self.training(name), "--out", path))

    def export(self, name: str = "usual") -> Path:
        model = self.model(name)
        return self.made(f"{name}-export", lambda path: cost_of("export", model, "--out", path))

    def _x_ray(self, size: tuple[int, int]) -> Image.Image:
        stored = pydicom.dcmread(self.data / "formats" / "RG1_J2KI.dcm").pixel_array
        return _noisy(Image.fromarray(stored).resize(size, Image.Resampling.BILINEAR), 50)

    def _dicom(self, path: Path, size: tuple[int, int]) -> None:
        dataset = pydicom.dcmread(self.data / "formats" / "RG1_J2KI.dcm", stop_before_pixels=True)
        dataset.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
        dataset.set_pixel_data(np.asarray(self._x_ray(size)), "MONOCHROME1", 15)
        dataset.save_as(path)


def _noisy(image: Image.Image, deviation: float) -> Image.Image:
    values = np.asarray(image)
    noisy = values + deviation * _noise(values.shape)
    return Image.fromarray(noisy.clip(0, values.max()).astype(values.dtype))


@lru_cache(1)
def _noise(shape: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, np.float32)
