"""Going on when a provider refuses something in the history, which would otherwise be sent again for ever.

Providers seldom say what they object to. A refusal costs nothing, so the request is sent again without one suspect
after another, the fewest and the newest first, until it is taken. The stored thread stays whole.
"""

from collections.abc import Iterator, Sequence
from itertools import chain, combinations, islice

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

from toolrig.graph.exchange.attachments import Media
from toolrig.graph.exchange.views import View
from toolrig.graph.models.errors import ModelError
from toolrig.graph.models.presets import says
from toolrig.graph.session.turns import Turn
from toolrig.prompts import prompt
from toolrig.tools.calls import is_from_user, meta, turn_start

MAX_NEW_GUESSES = 10
MAX_OLD_GUESSES = 4


class Refusal:
    """The search for what made one request fail, and `error`, the provider's first word on it.

    Attributes:
        is_exhausted: No message is left to suspect, so only the history's shape is.
    """

    def __init__(
        self, turn: Turn, messages: list[BaseMessage], view: View, media: Sequence[Media], error: ModelError
    ) -> None:
        self.error, self._turn, self._messages, self._start = error, turn, messages, turn_start(messages)
        self._withheld, self._unseen = turn.memo.get("withheld", []), turn.memo.get("unseen", [])
        self._guess: list[BaseMessage] = []
        self._unsent: list[Media] = []
        self.is_exhausted = False
        summary = [HumanMessage("", id=view.summary)] if view.summary else []
        sent, known = [*summary, *messages[view.summarised :]], set(self._withheld)
        suspects = [one for one in sent if one.type != "system" and one.id not in known]
        self._guesses = _guesses([one for one in suspects if one is not messages[self._start]], summary)
        self._needed = [one for one in media if one.is_needed(self._start)]
        self._media = _media_guesses([one for one in media if one not in self._needed])

    def leave_out_more(self, error: ModelError) -> bool:
        """Change what is sent, or return False if nothing is left to try."""
        memo, stale, of_media = self._turn.memo, says(str(error), "stale_reasoning"), says(str(error), "media")
        before = self._messages[: self._start]
        if of_media and ((found := self._leave_out_media()) or self._needed):
            return found
        # What fails outside the provider, or in the middle of a reply, is blamed on the history only the second time.
        if not (error.is_refusal or (before and before[-1].type != "ai")):
            return False
        if stale or type(error) is ModelError:
            thinking = [str(one.id) for one in self._messages if one.type == "ai" and _has_private_parts(one)]
            if not set(thinking) <= set(memo.get("bare", ())):
                memo["bare"] = thinking
                return True
        if self._leave_out_media():
            return True
        if not of_media:
            self._unsent, memo["unseen"] = [], self._unseen
        if guess := next(self._guesses, None):
            self._guess, memo["withheld"] = guess, [*self._withheld, *(str(one.id) for one in guess)]
        self.is_exhausted = bool(self._guess and not guess)
        return bool(guess)

    def _leave_out_media(self) -> bool:
        if guess := next(self._media, None):
            self._unsent, self._turn.memo["unseen"] = guess, [*self._unseen, *(one.key for one in guess)]
        return bool(guess)

    def failure(self) -> ModelError:
        """For the user, once nothing has helped."""
        if self._needed:
            self.error.args = (f"{self.error} The message has: {', '.join(one.lacks for one in self._needed)}.",)
        return self.error

    def notice(self) -> str:
        """For the user, once the request has been taken. Empty if only the model's own reasoning was left out."""
        language = self._turn.scope.tools.language
        names = {call["id"]: call["name"] for one in self._messages for call in getattr(one, "tool_calls", ())}
        lacking = [one.lacks for one in self._unsent if one.lacks] + [
            prompt(f"refused_{one.type}", language, tool=names.get(getattr(one, "tool_call_id", "")))
            for one in self._guess
        ]
        return prompt("refused", language, what=", ".join(dict.fromkeys(lacking)), error=self.error) if lacking else ""


def as_sent(turn: Turn, message: BaseMessage) -> BaseMessage:
    """The message without what a provider has refused."""
    if message.id in turn.memo.get("withheld", ()):
        text = prompt(f"withheld_{message.type}", turn.scope.tools.language)
        if not isinstance(message, AIMessage):
            return message.model_copy(update={"content": text, "response_metadata": {}})
        return AIMessage(text, id=message.id, tool_calls=[{**call, "args": {}} for call in message.tool_calls])
    if isinstance(message, AIMessage) and message.id in turn.memo.get("bare", ()):
        return AIMessage(str(message.text), id=message.id, tool_calls=message.tool_calls)
    return message


def _has_private_parts(message: BaseMessage) -> bool:
    return bool(isinstance(message.content, list) or message.additional_kwargs or meta(message).get("extras"))


def _media_guesses(media: list[Media]) -> Iterator[list[Media]]:
    """The newest ones alone, then the documents whose text can take their place, and then all."""
    guesses = [*([one] for one in media[: -MAX_OLD_GUESSES - 1 : -1]), [one for one in media if not one.lacks], media]
    return (guess for index, guess in enumerate(guesses) if guess and guess not in guesses[:index])


def _guesses(suspects: list[BaseMessage], summary: Sequence[BaseMessage]) -> Iterator[list[BaseMessage]]:
    """The request for the latest reply was taken, so that reply and what follows it come first."""
    last = max((index for index, one in enumerate(suspects) if one.type == "ai"), default=-1)
    old, reply, new = suspects[: max(last, 0)], suspects[last : last + 1] if last >= 0 else [], suspects[last + 1 :]
    few = chain.from_iterable(combinations(new[::-1], size) for size in range(1, len(new)))
    results = [one for one in old if one.type == "tool"]
    guesses = [*map(list, islice(few, MAX_NEW_GUESSES)), new, reply, [*reply, *new], [*summary]]
    guesses += [[one] for one in results[: -MAX_OLD_GUESSES - 1 : -1]]
    guesses += [[*results, *new], [*(one for one in old if not is_from_user(one)), *reply, *new], suspects]
    tried = {frozenset[str | None]()}
    for guess in guesses:
        if (ids := frozenset(one.id for one in guess)) not in tried:
            tried.add(ids)
            yield guess
