"""The spatial fields of a NIfTI header, kept so that a mask can repeat those of its image.

A header holds two transforms, the qform and the sform, and libraries choose between them
differently. Only a mask with the same fields lies on its image in all of them.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np
from nibabel import Nifti1Header
from numpy.typing import NDArray

_QFORM_FIELDS = ("quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z")
_SFORM_FIELDS = ("srow_x", "srow_y", "srow_z")
_SCANNER_CODE = 1
_MM_PER_UNIT = {1: 1000.0, 3: 0.001}
_UNIT_BITS = 0b111


@dataclass(frozen=True)
class NiftiGeometry:
    """`qform` is the quaternion and the offset. `pixdim` is qfac and the three voxel sizes."""

    qform_code: int
    sform_code: int
    qform: tuple[float, ...]
    sform: tuple[tuple[float, ...], ...]
    pixdim: tuple[float, ...]
    unit_code: int

    @classmethod
    def from_header(cls, header: Nifti1Header) -> Self:
        # An unused transform may hold NaN, which JSON cannot store.
        qform = np.nan_to_num([header[name] for name in _QFORM_FIELDS])
        sform = np.nan_to_num([header[name] for name in _SFORM_FIELDS])
        return cls(
            qform_code=int(header["qform_code"]),
            sform_code=int(header["sform_code"]),
            qform=tuple(qform.tolist()),
            sform=tuple(map(tuple, sform.tolist())),
            pixdim=tuple(np.nan_to_num(header["pixdim"][:4]).tolist()),
            unit_code=int(header["xyzt_units"]) & _UNIT_BITS,
        )

    def copy_to_header(self, header: Nifti1Header) -> None:
        header["qform_code"], header["sform_code"] = self.qform_code, self.sform_code
        fields = zip((*_QFORM_FIELDS, *_SFORM_FIELDS), (*self.qform, *self.sform), strict=True)
        for name, value in fields:
            header[name] = value
        header["pixdim"][:4] = self.pixdim
        header["xyzt_units"] = self.unit_code

    def convert_to_mm(self, affine: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return `affine`, which is in the header's unit of length, in millimetres."""
        return np.asarray(np.diag([*[_MM_PER_UNIT.get(self.unit_code, 1.0)] * 3, 1]) @ affine)

    def get_itk_affine(self) -> NDArray[np.float64] | None:
        """Return the affine that ITK reads (so 3D Slicer and nnU-Net), or None if it is NiBabel's.

        NiBabel prefers any sform. ITK prefers the qform unless the sform's code is "scanner", and
        without either it assumes LPS axes from the origin.
        """
        if not (self.qform_code or self.sform_code):
            x, y, z = self.pixdim[1:]
            return self.convert_to_mm(np.diag([-x, -y, z, 1]))
        if self.qform_code and self.sform_code > _SCANNER_CODE:
            header = Nifti1Header()
            self.copy_to_header(header)
            with suppress(ValueError):  # The quaternion is not a rotation.
                return self.convert_to_mm(header.get_qform())
        return None
