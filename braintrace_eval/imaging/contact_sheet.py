"""This module lays out labelled images side by side on one sheet."""

from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont

_GAP, _LINE = 12, 18
_BACKGROUND, _INK = 40, 235


def contact_sheet(
    title: str, tiles: Sequence[tuple[str, Image.Image]], columns: int = 4
) -> Image.Image:
    """Return one grey image that shows `(label, image)` tiles in rows under a title.

    Each row has up to `columns` tiles, and each tile's image keeps its size.
    """
    font = ImageFont.load_default(14)
    lines = [line for label, _ in tiles for line in label.splitlines()]
    width = int(max(*(image.width for _, image in tiles), *map(font.getlength, lines))) + _GAP
    label_height = max(len(label.splitlines()) for label, _ in tiles) * _LINE + 2
    rows = [tiles[start : start + columns] for start in range(0, len(tiles), columns)]
    heights = [label_height + max(image.height for _, image in row) + _GAP for row in rows]
    top = _LINE + 2 * _GAP
    size = (max(width * len(rows[0]), int(font.getlength(title)) + _GAP) + _GAP, top + sum(heights))
    sheet = Image.new("L", size, _BACKGROUND)
    draw = ImageDraw.Draw(sheet)
    draw.text((_GAP, _GAP), title, _INK, font)
    for row, height in zip(rows, heights, strict=True):
        for column, (label, image) in enumerate(row):
            draw.multiline_text((_GAP + column * width, top), label, _INK, font)
            sheet.paste(image, (_GAP + column * width, top + label_height))
        top += height
    return sheet
