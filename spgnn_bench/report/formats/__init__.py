"""Each format turns chapters into text, and keeps a user's names from being read as markup."""

import re


def printable(text: str) -> str:
    """Replace line breaks and control codes, which no format should pass on."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]", " ", text)
