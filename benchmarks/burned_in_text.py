"""Burned-in text: recall on rendered names and dates, lesions touched, and the cost to `add`.

    python benchmarks/burned_in_text.py DATA [BASELINE_CHECKOUT]

BASELINE_CHECKOUT is a source tree of version 0.3.0, whose `add` detects no text.
"""

import os
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
from matplotlib import font_manager
from PIL import Image, ImageDraw, ImageFont

from annotator.formats.registry import find_data_sets
from annotator.imaging.discovery.scan import find_files
from annotator.imaging.images import IMAGE_SUFFIXES, read_image
from annotator.imaging.text.blanking import find_text
from learners.tasks import Task

SAMPLE_COUNT = 1000
MIN_INK_COVERAGE = 0.99
FONT_FAMILIES = ("DejaVuS", "Liberation", "Free", "Roboto", "Terminus", "OCRB.", "STIXGeneral")
SURNAMES = ("SMITH", "Müller", "García", "O'BRIEN", "Li", "Kowalczyk", "NGUYEN", "Иванов", "Rossi")
GIVEN_NAMES = ("JOHN", "Anna", "María José", "Wei", "FATIMA", "J.", "Pierre-Yves", "Ольга")
STYLES = ("white", "grey", "black", "outlined", "on a black bar")
MIN_VISIBLE_CONTRAST = 40
# Runs in either checkout. The first `add` of each source loads modules, and is not timed.
ADD_TIMER = """
import sys, tempfile, time
from pathlib import Path
if Path("annotator/adding.py").exists():
    from annotator.adding import add_paths
    from annotator.workspace import Workspace
else:
    from annotator.ingestion.add import add_paths
    from annotator.workspace import WorkspaceContext as Workspace
for source in sys.argv[1:]:
    for _ in range(2):
        with tempfile.TemporaryDirectory() as directory:
            workspace, start_s = Workspace(Path(directory)), time.process_time()
            add_paths(workspace, [Path(source)])
            elapsed_s = time.process_time() - start_s
    print(elapsed_s)
"""


@dataclass
class Sample:
    image: np.ndarray
    ink_masks: list[np.ndarray]
    conditions: list[str]


def list_fonts():
    bundled = (font.fname for font in font_manager.fontManager.ttflist)
    paths = {Path(path).name: path for path in (*bundled, *font_manager.findSystemFonts())}
    return [
        path
        for name, path in sorted(paths.items())
        if name.startswith(FONT_FAMILIES) and "Display" not in name
    ]


def sample_lines(rng):
    name = rng.choice(["{}, {}", "{}^{}", "{} {}"]).format(
        rng.choice(SURNAMES), rng.choice(GIVEN_NAMES)
    )
    date = (np.datetime64("1930-01-01") + np.timedelta64(rng.integers(35_000), "D")).item()
    date_text = date.strftime(rng.choice(["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%y", "%d-%b-%Y"]))
    return [[name], [date_text], [name, date_text]][rng.integers(3)]


def render_ink(lines, font, outline_px):
    """Return one opacity image for each line, all of the size of the text block."""
    line_height = round(font.size * 1.3)
    width = round(max(map(font.getlength, lines))) + 8
    layers = []
    for index, line in enumerate(lines):
        layer = Image.new("L", (width, line_height * len(lines) + 4))
        ImageDraw.Draw(layer).text(
            (4, index * line_height), line, 255, font, stroke_width=outline_px
        )
        layers.append(np.asarray(layer) / 255)
    return np.stack(layers)


def render_sample(background, fonts, rng):
    """Draw text on `background`. Return None if it does not fit or would be barely visible."""
    frame_px, font_px = rng.choice([512, 512, 1024]), int(rng.integers(9, 33))
    image = cv2.resize(background, (frame_px, frame_px), interpolation=cv2.INTER_CUBIC) * 1.0
    font, lines = ImageFont.truetype(rng.choice(fonts), font_px), sample_lines(rng)
    style, quarter_turns = rng.choice(STYLES), rng.choice([0, 1, 3], p=[0.9, 0.05, 0.05])
    ink, outline = (np.rot90(render_ink(lines, font, px), quarter_turns, (1, 2)) for px in (0, 1))
    free_hw = frame_px - np.array(ink.shape[1:])
    if free_hw.min() < 0:
        return None
    is_in_corner = rng.random() < 0.5
    top, left = free_hw * rng.integers(2, size=2) if is_in_corner else rng.integers(free_hw + 1)
    block = np.s_[top : top + ink.shape[1], left : left + ink.shape[2]]
    intensity = {"grey": 200, "black": 0}.get(style, 255)
    if style == "on a black bar":
        image[block] = 0
    elif style == "outlined":
        image[block] *= 1 - outline.max(axis=0)
    contrasts = [np.abs(intensity - image[block])[line > 0.3] for line in ink]
    if any(
        not contrast.size or np.median(contrast) < MIN_VISIBLE_CONTRAST for contrast in contrasts
    ):
        return None
    image[block] += (intensity - image[block]) * ink.max(axis=0)
    image, degradation = image.round().astype(np.uint8), rng.choice(["none", "JPEG", "blur"])
    if degradation == "blur":
        image = cv2.GaussianBlur(image, None, 0.7)
    elif degradation == "JPEG":
        image = cv2.imdecode(cv2.imencode(".jpg", image, (cv2.IMWRITE_JPEG_QUALITY, 75))[1], 0)
    masks = np.zeros((len(lines), *image.shape), bool)
    masks[:, *block] = ink > 0.3
    conditions = [
        f"style: {style}",
        f"size: {'9-12' if font_px < 13 else '13-20' if font_px < 21 else '21-32'} px",
        f"position: {'corner' if is_in_corner else 'anywhere'}",
        f"direction: {'vertical' if quarter_turns else 'horizontal'}",
        f"frame: {frame_px} px",
        f"degradation: {degradation}",
    ]
    return Sample(image, list(masks), conditions)


def generate_samples(data_directory, count):
    """Backgrounds are validation frames; the detector's thresholds were set on training frames."""
    rng, fonts = np.random.default_rng(2027), list_fonts()
    paths = sorted(
        path for path in data_directory.glob("**/val/**/*") if path.suffix in IMAGE_SUFFIXES
    )
    while count:
        if sample := render_sample(read_image(rng.choice(paths)), fonts, rng):
            count -= 1
            yield sample


def measure_recall(data_directory):
    outcomes = defaultdict(list)
    for sample in generate_samples(data_directory, SAMPLE_COUNT):
        text_mask = find_text([sample.image])
        for ink_mask in sample.ink_masks:
            for condition in ("all", *sample.conditions):
                outcomes[condition].append(text_mask[ink_mask].mean() >= MIN_INK_COVERAGE)
    print(f"Lines blanked, in {len(list_fonts())} fonts:")
    for condition, blanked in sorted(outcomes.items()):
        print(f"  {condition}: {np.mean(blanked):.1%} of {len(blanked):,}")


def measure_lesions_touched(data_directory):
    frames = [
        frame
        for dataset in find_data_sets(find_files([data_directory]))
        for frame in dataset.frames
    ]
    lesion_count = touched_count = 0
    for frame in frames:
        text_mask, lesions = find_text([frame.load()]), frame.labels.get(Task.STENOSIS, ())
        lesion_count += len(lesions)
        if text_mask.any():
            touched_count += sum(
                text_mask[lesion.shape.to_mask(frame.size_hw)].any() for lesion in lesions
            )
            print(f"  blanked {text_mask.mean():.1%} of {frame.file.relative_to(data_directory)}")
    print(f"Lesions touched: {touched_count} of {lesion_count:,}, on {len(frames):,} frames")


def measure_add_cpu_s(checkout, sources):
    result = subprocess.run(
        [sys.executable, "-c", ADD_TIMER, *sources],
        cwd=checkout,
        env=os.environ | {"PYTHONPATH": str(checkout), "OMP_NUM_THREADS": "1"},
        stdout=subprocess.PIPE,
        check=True,
    )
    return list(map(float, result.stdout.split()))


def measure_add_slowdown(data_directory, baseline_checkout):
    with TemporaryDirectory() as with_text:
        for index, sample in enumerate(generate_samples(data_directory, 100)):
            cv2.imwrite(f"{with_text}/{index}.png", sample.image)
        sources = {
            "200 labelled ARCADE frames": data_directory / "arcade/stenosis/val",
            "200 unlabelled ARCADE frames": data_directory / "arcade/stenosis/val/images",
            "a cine of 96 frames": data_directory / "dicom/cine_96_frames.dcm",
            "100 unlabelled frames, all with text": with_text,
        }
        checkouts = baseline_checkout, Path(__file__).resolve().parents[1]
        times_s = [measure_add_cpu_s(checkout, sources.values()) for checkout in checkouts]
    for name, before_s, after_s in zip(sources, *times_s, strict=True):
        print(f"add, {name}: {before_s:.2f} s, now {after_s:.2f} s ({after_s / before_s:.1f}x)")


if __name__ == "__main__":
    data_directory, *baseline = (Path(argument).resolve() for argument in sys.argv[1:])
    measure_recall(data_directory)
    measure_lesions_touched(data_directory)
    if baseline:
        measure_add_slowdown(data_directory, *baseline)
