"""Formats a count with its noun in the matching grammatical number."""


def format_count(count: int, singular: str, plural: str | None = None) -> str:
    """Return `count`, with thousands separators, and its noun: "1 frame" or "1,200 frames".

    Args:
        plural: The form for every count but 1; by default `singular` with an "s". Both forms may
            include a verb: `format_count(count, "frame has", "frames have")`.
    """
    noun = singular if count == 1 else plural or f"{singular}s"
    return f"{count:,} {noun}"
