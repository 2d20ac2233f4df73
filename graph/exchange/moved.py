"""A result that has been moved out of the requests, and can be read by its handle."""

import re
from typing import NamedTuple

from langchain_core.messages import BaseMessage

from toolrig.prompts import Language, prompt
from toolrig.tools.calls import meta
from toolrig.tools.safety.untrusted import unwrap, wrap
from toolrig.tools.util.serialise import digest

WORTH_MOVING = 300  # characters
STAND_IN = 60  # tokens


def is_bulky(message: BaseMessage) -> bool:
    """Whether it is a result, in its place or late, that is worth moving out."""
    notes = meta(message)
    is_result = "late" in notes or (message.type == "tool" and "waiting" not in notes)
    return is_result and (
        "images" in notes or not isinstance(message.content, str) or len(message.content) > WORTH_MOVING
    )


class Moved(NamedTuple):
    """A result's parts. `lead` is the line before a late one, and `cautions` are those that it was the one to give."""

    handle: str
    text: str
    source: str
    lead: str
    cautions: list[str]

    @classmethod
    def of(cls, message: BaseMessage) -> "Moved":
        notes, text = meta(message), str(message.text)
        lead, _, text = text.partition("\n") if "late" in notes else ("", "", text)
        noted = notes.get("noted", 0)
        text, note = (text[: -noted - 1], text[-noted - 1 :]) if noted else (text, "")
        inner, source = unwrap(text)
        handle = str(notes.get("handle"))  # a graph's client can write any, so it must not name a summary
        handle = handle if re.fullmatch(r"r-[0-9a-f]{12}", handle) else f"r-{digest(text, note)[:12]}"
        return cls(handle, inner + note, source, lead, [one for one in notes.get("cautions", ()) if one in note])

    def stand_in(self, language: Language, shown: int = 0) -> str:
        """What is sent in its place: its handle, after its first characters if any are `shown`."""
        start = self.text[:shown].partition("\n…\n")[0]  # one that was shortened goes on with its end
        if start:
            rest = prompt("clipped", language, shown=len(start), handle=self.handle)
            lines = [wrap(start, self.source) if self.source else start, rest]
        else:
            lines = [prompt("swapped", language, handle=self.handle)]
        cautions = (prompt("caution", language, caution=one) for one in self.cautions)
        return "\n".join(filter(None, [self.lead, *lines, *cautions]))
