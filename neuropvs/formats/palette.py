"""The colour scale that Workbench shows when it opens a map."""

import numpy as np


def palette_metadata(values: np.ndarray) -> dict[str, str]:
    """Metadata for a diverging scale, symmetric about zero, if the map is signed, and else for a sequential one."""
    is_signed = bool((values < 0).any())
    settings = {
        "ScaleMode": "MODE_AUTO_SCALE_ABSOLUTE_PERCENTAGE",
        "AutoScaleAbsolutePercentageValues": "0 99.5",
        "PaletteName": "ROY-BIG-BL" if is_signed else "videen_style",
        "InterpolatePalette": "true",
        "DisplayPositiveData": "true",
        "DisplayZeroData": "false",
        "DisplayNegativeData": "true",
    }
    body = "".join(f"<{name}>{value}</{name}>" for name, value in settings.items())
    return {"PaletteColorMapping": f'<PaletteColorMapping Version="1">{body}</PaletteColorMapping>'}
