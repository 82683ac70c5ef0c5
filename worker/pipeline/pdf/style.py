"""The PDF's fonts, colours and paragraphs."""

from importlib.resources import files
from xml.sax.saxutils import escape

from reportlab.lib.colors import Color, HexColor
from reportlab.lib.styles import ParagraphStyle
from reportlab.pdfbase.pdfmetrics import registerFont
from reportlab.pdfbase.ttfonts import TTFont
from reportlab.platypus import Paragraph

# PDF's built-in fonts cover only Latin-1. Google's Roboto (Apache-2.0) has Latin, Greek and Cyrillic.
REGULAR, BOLD = "Roboto-Regular", "Roboto-Bold"
FONTS = {name: TTFont(name, str(files(__package__) / "fonts" / f"{name}.ttf")) for name in (REGULAR, BOLD)}
for font in FONTS.values():
    registerFont(font)

TEXT, MUTED, RULE = HexColor("#16202c"), HexColor("#566373"), HexColor("#ccd3dc")
# Blue and not green: values within limits do not make a study normal.
NEUTRAL, NEUTRAL_FILL = HexColor("#1f5f99"), HexColor("#e6eff8")
FLAGGED, FLAGGED_FILL = HexColor("#b3261e"), HexColor("#fdeae7")
INCOMPLETE, INCOMPLETE_FILL = HexColor("#8a5a00"), HexColor("#fff4d9")


def is_printable(text: str) -> bool:
    """Return whether the font has a glyph for every character of `text`."""
    return all(character.isspace() or ord(character) in FONTS[REGULAR].face.charToGlyph for character in text)


def build_paragraph(text: str, size: float = 8.5, colour: Color = TEXT, *, bold: bool = False) -> Paragraph:
    """Return `text` as plain text, with "?" for each character that the font lacks."""
    style = ParagraphStyle(
        "text", fontName=BOLD if bold else REGULAR, fontSize=size, leading=1.25 * size, textColor=colour
    )
    printable_text = "".join(character if is_printable(character) else "?" for character in text)
    return Paragraph(escape(printable_text), style)
