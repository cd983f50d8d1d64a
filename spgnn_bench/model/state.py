"""What a network remembers of the frames so far.

The caller owns it. An empty dict is the start of a clip, and each call updates it in place. With
None, a call starts a clip and nothing is kept.
"""

from typing import Any

State = dict[str, Any] | None


def part_of(state: State, name: str | int) -> State:
    return None if state is None else state.setdefault(str(name), {})
