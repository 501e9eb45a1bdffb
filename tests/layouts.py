"""Small generated files in the layouts in which the public datasets are distributed.

Each writer returns the magnitude images `(slice, H, W)` that a reader should find.
"""

from pathlib import Path

import h5py
import nibabel
import numpy as np

from kweave.physics.fft import fftc, resize_centred, rss


def phantom(slices=3, shape=(48, 40), seed=0):
    """Float32 `(slice, H, W)`: an oval with spots that differ from slice to slice, and no symmetry."""
    rng = np.random.default_rng(seed)
    y, x = np.meshgrid(*(np.linspace(-1, 1, size) for size in shape), indexing="ij")
    images = np.zeros((slices, *shape), np.float32)
    for image in images:
        height, width = rng.uniform(0.55, 0.85, 2)
        inside = (y / height) ** 2 + (x / width) ** 2 < 1
        image += 0.4 * inside
        for row, column, radius in rng.uniform((-0.5, -0.5, 0.08), (0.5, 0.5, 0.25), (6, 3)):
            image += rng.uniform(0.1, 0.4) * (inside & (np.hypot(y - row, x - column) < radius))
    return images


def coil_maps(coils, shape):
    """Smooth complex64 `(coil, H, W)` maps whose root-sum-of-squares is 1."""
    y, x = np.meshgrid(*(np.linspace(-1, 1, size) for size in shape), indexing="ij")
    angles = 2 * np.pi * np.arange(coils)[:, None, None] / coils + 0.3
    towards = y * np.cos(angles) + x * np.sin(angles)
    maps = np.exp(towards + 1j * (angles + 0.7 * towards))
    return (maps / rss(maps)).astype(np.complex64)


def coil_images(images, coils):
    """Complex64 `(slice, coil, H, W)` whose root-sum-of-squares is `images`."""
    return images[:, None] * coil_maps(coils, images.shape[1:])


def ismrmrd_xml(encoded, recon, fov=None, encoding="", rest=""):
    """A header for matrices `(x, y, z)`. `fov`, of the recon space, defaults to 1 x 1 x 3 mm voxels."""
    fov = fov or (recon[0], recon[1], 3 * recon[2])

    def space(name, size, extent):
        size, extent = (
            "".join(f"<{a}>{v}</{a}>" for a, v in zip("xyz", t, strict=True)) for t in (size, extent)
        )
        return f"<{name}><matrixSize>{size}</matrixSize><fieldOfView_mm>{extent}</fieldOfView_mm></{name}>"

    wide = [mm * n / kept for mm, n, kept in zip(fov, encoded, recon, strict=True)]
    return (
        '<?xml version="1.0"?><ismrmrdHeader xmlns="http://www.ismrm.org/ISMRMRD">'
        f"<encoding>{space('encodedSpace', encoded, wide)}{space('reconSpace', recon, fov)}"
        f"{encoding or '<trajectory>cartesian</trajectory>'}</encoding>{rest}</ismrmrdHeader>"
    )


def _created(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return Path(path)


def write_fastmri(
    path,
    slices=3,
    coils=4,
    shape=(64, 40),
    crop=(32, 32),
    padding=0,
    mask=None,
    acquisition="CORPDFS_FBK",
    seed=0,
    rest="",
):
    """`coils=None` is the single-coil track. With a `(W,)` mask it is a test file, which has no target.

    `padding` columns at each side of k-space are zero.
    """
    images = resize_centred(phantom(slices, crop, seed), shape)
    kspace = 1e-4 * fftc(coil_images(images, coils or 1))
    kspace[..., :padding] = kspace[..., shape[1] - padding :] = 0
    top, left = ((size - kept) // 2 for size, kept in zip(shape, crop, strict=True))
    full = np.fft.fftshift(np.fft.ifft2(np.fft.ifftshift(kspace, (-2, -1)), norm="ortho"), (-2, -1))
    target = rss(full)[:, top : top + crop[0], left : left + crop[1]]
    kspace = kspace if coils else kspace[:, 0]
    with h5py.File(_created(path), "w") as file:
        file["ismrmrd_header"] = ismrmrd_xml((*shape, 1), (*crop, 1), rest=rest).encode()
        file.attrs.update(acquisition=acquisition, patient_id=f"patient-{Path(path).stem}")
        if mask is None:
            file["kspace"] = kspace
            file["reconstruction_rss"] = target if coils else 1.1 * target
            if not coils:
                file["reconstruction_esc"] = target
            file.attrs.update(max=target.max(), norm=np.linalg.norm(target))
        else:
            file["kspace"] = kspace * np.asarray(mask, bool)
            file["mask"] = np.asarray(mask, np.float32)
            file.attrs.update(acceleration=4, num_low_frequency=8)
    return target


def write_m4raw(path, slices=3, shape=(32, 32), seed=0):
    """Names look like `2022061003_T101.h5`: study, contrast and repetition."""
    contrast = Path(path).stem.rpartition("_")[2][:-2]
    rest = "<sequenceParameters><spacingBetweenSlices>6</spacingBetweenSlices></sequenceParameters>"
    return write_fastmri(path, slices, 4, shape, shape, 3, None, f"AX{contrast}", seed, rest)


def write_cc359_single(path, slices=3, shape=(32, 32), seed=0):
    """`.npy`, real `(slice, H, W, 2)`; a plain inverse FFT gives the centred anatomy."""
    images = phantom(slices, shape, seed)
    kspace = np.fft.fft2(coil_images(images, 1)[:, 0], norm="ortho")
    np.save(_created(path), np.stack([kspace.real, kspace.imag], -1).astype(np.float64))
    return images


def write_cc359_multi(path, slices=3, coils=4, shape=(44, 34), centred=False, seed=0):
    """HDF5, real `(slice, H, W, 2 * coils)`, with the columns from 85 % on left at zero."""
    kspace = np.fft.fft2(coil_images(phantom(slices, shape, seed), coils), norm="ortho")
    kspace = np.fft.fftshift(kspace, (-2, -1)) if centred else kspace
    if centred:
        kspace[..., int(np.ceil(0.85 * shape[1])) :] = 0
    with h5py.File(_created(path), "w") as file:
        file["kspace"] = np.ascontiguousarray(kspace.transpose(0, 2, 3, 1), np.complex64).view(np.float32)
    return rss(np.fft.ifft2(kspace, norm="ortho"))


def write_nifti(path, images, affine=None):
    """`images` is `(..., slice, H, W)`."""
    affine = np.diag([-1.5, -1.5, 8.0, 1.0]) if affine is None else affine
    nibabel.save(nibabel.Nifti1Image(images.T, affine), _created(path))
    return images


def write_acdc(folder, slices=3, shape=(44, 36), seed=0):
    """One `patientNNN` folder. Returns the end-diastolic, then the end-systolic slices."""
    folder = Path(folder)
    frames = np.stack([phantom(slices, shape, 4 * seed + frame) for frame in range(4)])
    frames = np.rint(200 * frames).astype(np.int16)
    write_nifti(folder / f"{folder.name}_4d.nii.gz", frames)
    for number in (1, 3):
        write_nifti(folder / f"{folder.name}_frame{number:02}.nii.gz", frames[number - 1])
        write_nifti(
            folder / f"{folder.name}_frame{number:02}_gt.nii.gz", (frames[number - 1] > 99).astype("u1")
        )
    (folder / "Info.cfg").write_text("ED: 1\nES: 3\nGroup: NOR\nHeight: 170.0\nNbFrame: 4\nWeight: 70.0\n")
    return np.concatenate(frames[[0, 2]]).astype(np.float32)


def write_prostate158(folder, slices=3, shape=(40, 40), seed=0):
    """One `NNN` folder. Returns the T2 slices."""
    folder = Path(folder)
    t2 = write_nifti(folder / "t2.nii.gz", 500 * phantom(slices, shape, seed))
    for name in ("adc", "dwi"):
        write_nifti(folder / f"{name}.nii.gz", phantom(slices, shape, seed + 1000))
    for name in ("t2_anatomy_reader1", "t2_tumor_reader1"):
        write_nifti(folder / f"{name}.nii.gz", (t2 > 250).astype(np.uint8))
    return t2
