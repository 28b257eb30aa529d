"""Generated volumes, and their files. A volume's axes run to the head, the back and the left."""

import nibabel
import numpy as np
import pydicom
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid

SPACING = (3.0, 1.0, 0.8)
# One step along each of those axes, in DICOM's coordinates.
STEPS = np.eye(3)[::-1] * np.array(SPACING)[:, None]


def phantom(rng, lesion=False, shape=(24, 20, 25)):
    """A noisy, lopsided body. A lesion is a bright spot in three slices, anywhere inside it."""
    volume = rng.normal(0, 12, shape)
    volume[:, 2:-4, 3:-2] += 300
    volume[:, 3:6, 4:7] += 500
    if lesion:
        z, y, x = rng.integers([0, 7, 8], np.array(shape) - [2, 8, 6])
        volume[z : z + 3, y : y + 4, x : x + 4] += 400
    return volume.round().astype(np.int16)


def phantoms(n, seed=0):
    rng, y = np.random.default_rng(seed), np.arange(n) % 2
    return np.stack([phantom(rng, lesion) for lesion in y]), y, rng.choice(["F", "M"], n)


def stored_as(volume, order=(0, 1, 2), flips=()):
    """The same anatomy with its axes in another order, and each stored axis's step."""
    steps = STEPS * np.where(np.isin(range(3), flips), -1, 1)[:, None]
    return np.flip(volume, flips).transpose(order), steps[list(order)]


def write_nifti(path, volume, order=(2, 1, 0), flips=()):
    values, steps = stored_as(volume, order, flips)
    affine = np.eye(4)
    affine[:3, :3] = (steps * [-1, -1, 1]).T
    nibabel.Nifti1Image(values, affine).to_filename(path)
    return str(path)


def write_series(folder, volume, order=(0, 1, 2), flips=(), seed=0, **tags):
    """One file for each plane, with names and instance numbers in random order."""
    folder.mkdir(parents=True, exist_ok=True)
    (values, steps), series = stored_as(volume, order, flips), generate_uid()
    for index, number in enumerate(np.random.default_rng(seed).permutation(len(values))):
        image = _image(values[index], series)
        image.InstanceNumber, image.RescaleSlope, image.RescaleIntercept = number, 1, -1024
        _place(image, image, image, steps, index)
        image.update(tags)
        image.save_as(folder / f"IM{number}", enforce_file_format=True)
    return str(folder)


def write_frames(path, volume, order=(0, 1, 2), flips=()):
    """An enhanced multi-frame file, whose frames are shuffled."""
    values, steps = stored_as(volume, order, flips)
    shuffled = np.random.default_rng(0).permutation(len(values))
    image, shared = _image(values[shuffled], generate_uid()), Dataset()
    plane, measures, rescale = Dataset(), Dataset(), Dataset()
    rescale.RescaleSlope, rescale.RescaleIntercept = 1, -1024
    shared.PlaneOrientationSequence, shared.PixelMeasuresSequence = [plane], [measures]
    shared.PixelValueTransformationSequence = [rescale]
    image.SharedFunctionalGroupsSequence, image.PerFrameFunctionalGroupsSequence = [shared], []
    for index in shuffled:
        group, position = Dataset(), Dataset()
        _place(position, plane, measures, steps, index)
        group.PlanePositionSequence = [position]
        image.PerFrameFunctionalGroupsSequence.append(group)
    image.save_as(path, enforce_file_format=True)
    return str(path)


def write_dicom(path, pixels, interpretation="MONOCHROME2", **tags):
    """One image, with no tag but those that it needs and those given."""
    image = Dataset()
    image.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    image.set_pixel_data(pixels, interpretation, 8 * pixels.itemsize)
    image.update(tags)
    image.save_as(path, enforce_file_format=True)
    return path


def _place(position, plane, measures, steps, index):
    lengths = np.linalg.norm(steps, axis=1)
    position.ImagePositionPatient = (steps[0] * index - 20).round(3).tolist()
    plane.ImageOrientationPatient = [*(steps[2] / lengths[2]), *(steps[1] / lengths[1])]
    measures.PixelSpacing = lengths[1:].tolist()


def _image(values, series):
    image = Dataset()
    image.file_meta = FileMetaDataset()
    image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    image.SOPClassUID, image.SeriesInstanceUID = CTImageStorage, series
    pydicom.pixels.set_pixel_data(image, (values + 1024).astype(np.uint16), "MONOCHROME2", 16)
    return image
