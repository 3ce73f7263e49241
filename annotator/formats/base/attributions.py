"""Attribution strings of the public datasets that the importers recognise."""

import re

ARCADE = "ARCADE (Popov et al., Scientific Data 11:20, 2024, doi:10.1038/s41597-023-02871-z), CC0"
CADICA = "CADICA (Jiménez-Partinen et al., doi:10.17632/p9bpx9ctcv), CC BY 4.0"
DANILOV = "Danilov et al. (doi:10.17632/ydrm75xywg.2), CC BY 4.0"
SYNTHETIC = "Synthetic pictures drawn by angio-annotator"

DANILOV_STEM = re.compile(r"((14_\d{3})_\d+)_\d{4}")


def find_attribution(file_stem: str) -> str | None:
    """Return the attribution of the public dataset that alone names its images like `file_stem`."""
    return DANILOV if DANILOV_STEM.fullmatch(file_stem) else None
