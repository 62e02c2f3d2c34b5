"""Finds installed fonts for the characters that the usual ones lack, such as those of Chinese names."""

import functools
import re
from pathlib import Path
from typing import NamedTuple

from matplotlib import font_manager, ft2font

ADVICE = "Install a font that has them, such as fonts-noto-cjk for Chinese."


class Fonts(NamedTuple):
    paths: list[str]  # Matplotlib's own first
    missing: frozenset[str]  # the characters that no font has

    def draws(self, text: str) -> bool:
        return self.missing.isdisjoint(text)

    def families(self) -> list[str]:
        """Their names for Matplotlib, which takes each character from the first that has it."""
        for path in self.paths[1:]:
            _register(path)
        return [font_manager.get_font(path).family_name for path in self.paths]


@functools.cache
def fonts_for(text: str) -> Fonts:
    paths = [str(font_manager.findfont(font_manager.FontProperties()))]
    missing = _lacking(paths[0], frozenset(text) - {"\n"})
    while missing and (left := {path: _lacking(path, missing) for path in _installed()}):
        if left[best := min(left, key=lambda path: len(left[path]))] == missing:
            break
        paths.append(best)
        missing = left[best]
    return Fonts(paths, missing)


def _installed() -> list[str]:
    """Plain sans-serif fonts first. Matplotlib's own list would lack those installed since its first use."""

    def rank(path: str) -> tuple[bool, bool, str]:
        name = Path(path).name.lower()
        return bool(re.search("bold|black|light|thin|medium|italic|oblique", name)), "sans" not in name, name

    # The last-resort font claims every character, and draws a box for each.
    return sorted((path for path in font_manager.findSystemFonts() if "lastresort" not in path.lower()), key=rank)


def _lacking(path: str, characters: frozenset[str]) -> frozenset[str]:
    try:
        font = ft2font.FT2Font(path)
    except (OSError, RuntimeError):  # a damaged file
        return characters
    return frozenset(each for each in characters if not (font.scalable and font.get_char_index(ord(each))))


@functools.cache
def _register(path: str) -> None:
    font_manager.fontManager.addfont(path)
