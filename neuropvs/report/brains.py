"""Maps on the brain: a row of views for each, with its colour scale. Lengths are in inches unless they are pixels."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from neuropvs.brain import BrainMap
from neuropvs.report import slices, surfaces
from neuropvs.report.blocks import NoPictureError, Picture
from neuropvs.report.style import DPI, WIDTH, axes_at, blank_figure
from neuropvs.report.words import number, sentences

SIGNED_COLOURS = "RdBu_r"
UNSIGNED_COLOURS = "YlOrRd"
SATURATED_SHARE = 0.005
N_SLICES = 7
SUBCORTICAL_LEVELS = (-44, -32, -20, -8, 0, 8, 16)  # z, in mm
FEWER_SUBCORTICAL_LEVELS = (-22, -8, 4)
MOST_ROOMY_ROWS = 3  # With more maps, the cortex and the slices share a line.
SPACING = 12  # pixels between views
PICTURE_WIDTH = 6.3
TALLEST_VIEW = 1.3
TITLE_HEIGHT = 0.22
LABEL_HEIGHT = 0.18


class Scale(NamedTuple):
    """The values at the ends of a colour scale, and whether any lies beyond them."""

    low: float
    high: float
    saturates: bool

    @property
    def colours(self) -> str:
        return SIGNED_COLOURS if self.low < 0 else UNSIGNED_COLOURS

    def paint(self, values: np.ndarray, grey: np.ndarray) -> np.ndarray:
        """Red, green and blue from 0 to 255, and `grey` (from 0 to 1) where there is no value."""
        palette = colormaps[self.colours](np.arange(256))[:, :3].astype(np.float32) * 255
        rgb = np.repeat(grey.astype(np.float32)[..., None] * 255, 3, axis=-1)
        has_value = np.isfinite(values)
        shares = (values[has_value] - self.low) / (self.high - self.low)
        rgb[has_value] = palette[(shares * 256).clip(0, 255).astype(int)]
        return rgb


class BrainRow(NamedTuple):
    """A map to draw. It is NaN where nothing is to be shown."""

    brain_map: BrainMap
    title: str
    scale: Scale
    is_by_region: bool  # Colours are then not blended between vertices.


class Panel(NamedTuple):
    """One view or slice."""

    image: np.ndarray  # (height, width, 3)
    label: str
    marks_sides: bool = False


Line = list[Panel]


def scale_of(values: np.ndarray, *, is_signed: bool, has_full_range: bool) -> Scale:
    """Signed maps are centred on zero. Without `has_full_range`, a few extreme elements do not set the range."""
    sizes = np.abs(values[np.isfinite(values)])
    if not len(sizes):
        return Scale(-1, 1, saturates=False)
    largest = float(sizes.max())
    high = largest if has_full_range else float(np.quantile(sizes, 1 - SATURATED_SHARE, method="higher"))
    return Scale(-high if is_signed else 0, high, saturates=high < largest)


def _cortex_panels(hemispheres: Sequence[surfaces.Hemisphere], row: BrainRow) -> Line:
    panels = []
    for mesh, hemi, values in hemispheres:
        for from_left in (True, False):
            view = surfaces.side_view(mesh, hemi, from_left)
            colours = row.scale.paint(view.sample(values, smooth=not row.is_by_region), view.grey)
            image = np.full((*view.covered.shape, 3), 255, np.uint8)
            image[view.covered] = colours * view.light[:, None]
            side = "Left" if hemi == "L" else "Right"
            aspect = "lateral" if from_left == (hemi == "L") else "medial"
            panels.append(Panel(image, f"{side} {aspect}"))
    return panels


class Slicer:
    """The same slices for every map of a figure, chosen from the first."""

    def __init__(
        self, brain_map: BrainMap, volume: slices.Volume, *, on_template: bool, is_compact: bool, is_thresholded: bool
    ) -> None:
        box = slices.TEMPLATE_BOX if on_template else volume.box()
        is_subcortex = brain_map.space.is_grayordinates and on_template
        self.levels: Sequence[float]
        if is_subcortex:
            self.levels = FEWER_SUBCORTICAL_LEVELS if is_compact else SUBCORTICAL_LEVELS
        else:
            self.levels = np.linspace(box[0, 2], box[1, 2], N_SLICES + 2)[1:-1].round().tolist()
        points, values = volume.support()
        if len(points) and (is_thresholded or not is_subcortex):
            self.levels = slices.strongest_levels(points, values, self.levels)

        self.planes = [slices.plane(box, z, surfaces.HEIGHT) for z in self.levels]
        if on_template:
            self.backgrounds = [np.nan_to_num(slices.template().at(plane) * 0.9, nan=1) for plane in self.planes]
        else:
            self.backgrounds = [np.full(plane.shape[:2], 0.7) for plane in self.planes]

        names_no_space = brain_map.space.is_volume and brain_map.space.name is None
        self.remark = sentences(
            "Slices have the left on the left.",
            on_template and "They lie on the MNI152 template.",
            on_template and names_no_space and "The maps name no space, so that one is assumed.",
            not on_template and "No anatomy is shown: the maps are not in MNI152 space, or need a --mask of the brain.",
        )

    def panels(self, volume: slices.Volume, scale: Scale) -> Line:
        panels: Line = []
        for z, plane, background in zip(self.levels, self.planes, self.backgrounds, strict=True):
            image = scale.paint(volume.at(plane), background).astype(np.uint8)
            panels.append(Panel(image, f"z = {number(z, '.0f')}", marks_sides=not panels))
        return panels


def _width_in_pixels(line: Line) -> int:
    return sum(panel.image.shape[1] + SPACING for panel in line)


def _write(
    figure: Figure,
    x: float,
    top: float,
    text: str,
    *,
    align: Literal["left", "center"] = "center",
    size: float | None = 6.5,
    weight: str = "normal",
) -> None:
    figure.text(x, top, text, transform=figure.dpi_scale_trans, ha=align, va="top", size=size, weight=weight)


def _draw_line(figure: Figure, line: Line, *, top: float, pixel_size: float, is_labelled: bool) -> None:
    """Draw a line of panels as one image."""
    margins = ((0, 0), (SPACING // 2, SPACING // 2), (0, 0))
    images = [np.pad(panel.image, margins, constant_values=255) for panel in line]
    width = _width_in_pixels(line) * pixel_size
    height = surfaces.HEIGHT * pixel_size
    left = 0.1 + (PICTURE_WIDTH - width) / 2
    axes = axes_at(figure, left, top - height, width, height)
    axes.set_axis_off()
    axes.imshow(np.hstack(images), aspect="auto", interpolation="none" if pixel_size * DPI < 1.2 else "bilinear")
    for panel, image in zip(line, images, strict=True):
        right = left + image.shape[1] * pixel_size
        if is_labelled:
            _write(figure, (left + right) / 2, top - height - 0.03, panel.label)
        if panel.marks_sides:
            _write(figure, left + 0.06, top, "L")
            _write(figure, right - 0.06, top, "R")
        left = right


def _draw_scale(figure: Figure, scale: Scale, *, bottom: float, height: float) -> None:
    left = PICTURE_WIDTH + 0.17
    axes = axes_at(figure, left, bottom, 0.08, height)
    axes.set_axis_off()
    axes.imshow(np.linspace(1, 0, 128)[:, None], cmap=scale.colours, aspect="auto", interpolation="none")

    form = ",.0f" if 10 <= scale.high < 1e5 else ".2g"
    is_signed = scale.low < 0
    low_sign = "≤ " if scale.saturates and is_signed else ""
    high_sign = "≥ " if scale.saturates else ""
    marks = {0.0: low_sign + number(scale.low, form), 1.0: high_sign + number(scale.high, form)}
    if is_signed:
        marks[0.5] = "0"
    for share, text in marks.items():
        _write(figure, left + 0.11, bottom + share * height + 0.04, text, align="left", size=6)


def _compose(rows: Sequence[BrainRow], lines_of_rows: Sequence[list[Line]]) -> Figure:
    """Stack the rows. Each has the same lines: one of the cortex, one of slices, or both."""
    first_lines = lines_of_rows[0]
    pixel_sizes = [min(PICTURE_WIDTH / _width_in_pixels(line), TALLEST_VIEW / surfaces.HEIGHT) for line in first_lines]
    heights = [surfaces.HEIGHT * pixel_size for pixel_size in pixel_sizes]
    labels_every_row = len(first_lines) > 1
    room_for_labels = LABEL_HEIGHT * len(first_lines) if labels_every_row else 0.06
    row_height = TITLE_HEIGHT + sum(heights) + room_for_labels
    figure_height = row_height * len(rows) + LABEL_HEIGHT
    figure = blank_figure(figure_height, WIDTH)

    for position, (row, lines) in enumerate(zip(rows, lines_of_rows, strict=True)):
        top = figure_height - position * row_height
        is_empty = not np.isfinite(row.brain_map.values).any()
        title = f"{row.title}: none" if is_empty else row.title
        _write(figure, 0.1, top - 0.06, title, align="left", size=None, weight="bold")
        top -= TITLE_HEIGHT
        if not is_empty:
            _draw_scale(figure, row.scale, bottom=top - 0.88 * heights[0], height=0.76 * heights[0])
        is_labelled = labels_every_row or position == len(rows) - 1
        for line, pixel_size, height in zip(lines, pixel_sizes, heights, strict=True):
            _draw_line(figure, line, top=top, pixel_size=pixel_size, is_labelled=is_labelled)
            top -= height + LABEL_HEIGHT
    return figure


def draw_brains(rows: Sequence[BrainRow], *, on_template: bool, is_thresholded: bool = False) -> Picture:
    """Draw maps of one Space. If the first `is_thresholded`, the slices go where it has values, even in CIFTI."""
    is_compact = len(rows) > MOST_ROOMY_ROWS
    slicer = None
    problem = ""
    lines_of_rows = []
    for row in rows:
        lines = []
        hemispheres, problem = surfaces.hemispheres(row.brain_map)
        if hemispheres:
            lines.append(_cortex_panels(hemispheres, row))
        if volume := slices.volume_of(row.brain_map):
            if slicer is None:
                slicer = Slicer(
                    row.brain_map, volume, on_template=on_template, is_compact=is_compact, is_thresholded=is_thresholded
                )
            lines.append(slicer.panels(volume, row.scale))
        if not lines:
            raise NoPictureError(problem or "The maps hold neither vertices nor voxels.")
        if is_compact:
            lines = [[panel for line in lines for panel in line]]
        lines_of_rows.append(lines)
    return Picture(_compose(rows, lines_of_rows), sentences(slicer and slicer.remark, problem))
