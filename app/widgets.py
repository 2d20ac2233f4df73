"""Buttons that approve, edit, reject or answer a run's waiting calls in a notebook."""

import contextlib
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from toolrig.agent import Agent
from toolrig.display import render
from toolrig.display.live import BOARD, Board
from toolrig.display.markup import frame, problem, text
from toolrig.display.page import Page, question
from toolrig.formatting import brief, visible_json, without_schemas
from toolrig.run import Run
from toolrig.texts import Words, words_for
from toolrig.tools.arguments.parsing import parse_arguments
from toolrig.tools.calls import Result
from toolrig.tools.decisions import DOUBTS, Decision, Pending
from toolrig.tools.definition.context import User
from toolrig.tools.environment import extra
from toolrig.tools.errors import DecisionError, ThreadAccessError, ThreadBusyError, ToolrigError
from toolrig.tools.pipeline.decide import may_decide, may_withdraw

with extra("notebook"):
    from ipykernel.kernelbase import Kernel
    from ipywidgets import HTML, Button, HBox, IntText, Text, Textarea, VBox, jsdlink


def review(agent: Agent, run: Run, user: User | None = None, *, context: Any = None) -> "Review":
    """The run, with buttons under each call that waits. A click resumes the run, and shows what follows.

    Args:
        user: Who decides.
        context: As for `Agent.resume`.
    """
    return Review(agent, run, user, context)


class Review(VBox):  # type: ignore[misc]
    """`run` is the run as it stands after the latest click.

    Cards are only ever added, and all that grows lies below them, so no button moves under the pointer.
    """

    def __init__(self, agent: Agent, run: Run, user: User | None, context: Any) -> None:
        super().__init__(layout={"max_width": "900px"})
        self.run, self._agent, self._user, self._context = run, agent, user, context
        self._words, self._echo = words_for(run.prompt), _Echo()
        self._head, self._work, self._status = HTML(), HTML(), HTML()
        self._cards: dict[str, _Card] = {}
        self._show()

    def __repr__(self) -> str:
        return self._words("buttons_gone", thread=self.run.thread)

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        """With what shows where widgets cannot, as in a saved notebook."""
        fallback = render(self.run) + frame(text("div", "dim", repr(self)))
        return {**super()._repr_mimebundle_(**options), "text/html": fallback}

    def _show(self) -> None:
        run, page = self.run, Page(self.run)
        order = [(call.tool, call.args) for call in page.calls if call.waiting]
        for pending in sorted(run.pending, key=lambda one: _place(order, (one.tool, one.args))):
            if pending.id not in self._cards:
                is_theirs = may_withdraw(pending, True) and not may_decide(pending, self._user, True)
                self._cards[pending.id] = _Card(
                    pending, self._words, self._decide, self._echo, _results(run), is_theirs
                )
        taken = {card.result.id for card in self._cards.values() if card.result}
        for card in self._cards.values():
            card.follow(run, taken)
        self._head.value, self._work.value = frame(page.head()), frame(page.work(), page.outcome())
        self.children = [self._head, *self._cards.values(), self._work, self._status]

    def _decide(self, card: "_Card", decision: Decision) -> None:
        self._status.value = ""
        card.close(decision)
        board = BOARD.set(Board(lambda markup: setattr(self._status, "value", markup)))
        try:
            self.run = self._agent.resume(self.run.thread, [decision], user=self._user, context=self._context)
        except (Exception, KeyboardInterrupt) as error:  # Jupyter would hide it in a log
            with contextlib.suppress(ToolrigError):
                self.run = self._agent.get_run(self.run.thread, user=self._user)
            message = str(error) if isinstance(error, ToolrigError) else repr(error)
            if card.pending in self.run.pending:
                card.reopen(without_schemas(message))
            elif isinstance(error, DecisionError | ThreadAccessError | ThreadBusyError):
                card.decision = None
            self._status.value = "" if card.decision is None else frame(problem(message))
        finally:
            BOARD.reset(board)
        self._show()


class _Card(VBox):  # type: ignore[misc]
    """One question. Once it is decided, a line of the same height takes the place of its buttons.

    If it `is_theirs`, that is somebody else's to decide, rejecting it is withdrawing it.
    """

    def __init__(
        self,
        pending: Pending,
        words: Words,
        decide: "Callable[[_Card, Decision], None]",
        echo: "_Echo",
        earlier: list[Result],
        is_theirs: bool,
    ) -> None:
        super().__init__()
        self.pending, self._words, self._decide, self._echo = pending, words, decide, echo
        self.decision: Decision | None = None
        self.result: Result | None = None
        self._earlier = {one.id for one in earlier}
        self._is_open, self._is_editing, self._is_theirs = True, False, is_theirs
        arguments = visible_json(pending.args)
        # Each field sends its text once, as the click takes the focus from it.
        rows = min(arguments.count("\n") + 2, 16)
        self._editor = Textarea(arguments, rows=rows, continuous_update=False, layout={"width": "auto"})
        self._reason = Text(placeholder=words("reason_hint"), continuous_update=False, layout={"flex": "1"})
        self._question, self._error = HTML(frame(question(pending, words))), HTML()
        self._fate = HTML(layout={"flex": "1", "min_width": "0", "margin": "0 2px"})
        self._row = HBox(layout={"height": "34px", "overflow": "hidden"})
        self._choices = [
            self._button("run_again" if pending.reason in DOUBTS else "approve", "success", self._approve),
            self._button("edit", "", lambda: self._offer(editing=True)),
            self._button(
                "withdraw" if is_theirs else "reject", "danger", lambda: self._with_text(self._reason, pending.reject)
            ),
            self._reason,
        ]
        if pending.reason == "question":  # the tool has started, so its arguments are past editing
            self._reason.placeholder = words("answer_hint")
            self._choices[1] = self._button("answer", "primary", lambda: self._with_text(self._reason, self._answered))
        if pending.choices is not None:
            self._reason.placeholder = words("answer")
            skip = self._button("skip", "", lambda: decide(self, pending.reject()))
            self._choices = [self._reason, self._choices[1], skip]
        self._suggested = HBox([self._choice(one) for one in pending.choices or ()], layout={"flex_flow": "row wrap"})
        # Cancel stands where Edit does, so that a double click on either reaches no button that decides.
        self._edit_choices = [
            self._button("approve_edited", "success", lambda: self._with_text(self._editor, self._edited)),
            self._button("cancel", "", lambda: self._offer(editing=False)),
        ]
        self._offer(editing=False)

    def close(self, decision: Decision) -> None:
        self.decision = decision
        self._tell("open", self._words("in_progress") if decision.type != "reject" else "")

    def reopen(self, complaint: str) -> None:
        self.decision, self._is_open, self._editor.disabled = None, True, False
        self._question.value = frame(question(self.pending, self._words))
        self._offer(self._is_editing, complaint)

    def follow(self, run: Run, taken: set[str]) -> None:
        """Say what became of the call. `taken` holds the ids of the results that cards have claimed."""
        words, decision = self._words, self.decision
        if self.pending in run.pending:
            return
        if decision is None:
            has_expired = self.pending.expires is not None and self.pending.expires <= time.time()
            self._tell("open", words("has_expired" if has_expired else "decided_elsewhere"))
        elif decision.type == "reject":
            self._tell("failed", decision.message)
        elif result := self.result or self._find(run, decision, taken):
            self.result = result
            taken.add(result.id)
            if result.error:
                self._tell("failed", words("it_failed", error=brief(result.error.message)))
            else:
                self._tell("ok", words("it_ran", result=brief(result.view)))
        else:
            is_asked_again = any(
                one.reason in (*DOUBTS, "question") and one.tool == self.pending.tool for one in run.pending
            )
            self._tell("open", words("queued") if run.pending and not is_asked_again else "")

    def _find(self, run: Run, decision: Decision, taken: set[str]) -> Result | None:
        call = self.pending.tool, self.pending.args if decision.args is None else decision.args
        new = (one for one in _results(run) if one.id not in taken and one.id not in self._earlier)
        return next((one for one in new if (one.tool, one.args) == call and not _is_rejected(one)), None)

    def _tell(self, state: str, outcome: str) -> None:
        keys = {"approve": "approved", "edit": "approved_edited", "answer": "answered"}
        keys["reject"] = "withdrawn" if self._is_theirs else "rejected"
        lead = self._words(keys[self.decision.type]) if self.decision else ""
        self._is_open, self._editor.disabled, self._error.value = False, True, ""
        self._question.value = frame(question(self.pending, self._words, decided=True))
        self._fate.value = frame(text("div", f"fate {state}", f"{lead} {outcome}".strip()))
        self._row.children = [self._fate]
        for button in self._suggested.children:
            button.disabled = True

    def _offer(self, editing: bool, complaint: str = "") -> None:
        for button in self._suggested.children:
            button.disabled = False
        self._is_editing, self._error.value = editing, complaint and frame(problem(complaint))
        self._row.children = self._edit_choices if editing else self._choices
        self.children = [self._question, self._suggested, *[self._editor] * editing, self._row, self._error]

    def _approve(self) -> None:
        if not self._is_editing:
            self._decide(self, self.pending.approve())

    def _edited(self, arguments: str) -> Decision:
        return Decision(id=self.pending.id, type="edit", args=parse_arguments(arguments)[0])

    def _answered(self, answer: str) -> Decision:
        if not answer.strip():
            raise DecisionError(self._words("answer_missing"))
        return self.pending.answer(answer)

    def _with_text(self, field: Any, make: Callable[[str], Decision]) -> None:
        """Decide with the field's text, once it is certain that this is what stood there at the click."""
        typed = field.value

        def confirmed() -> None:
            try:
                if field.value != typed:
                    raise DecisionError(self._words("text_changed"))
                decision = make(typed)
            except ToolrigError as error:
                self.reopen(str(error))
            else:
                self._decide(self, decision)

        self._is_open = False
        self._echo.after(confirmed)

    def _choice(self, choice: str) -> Button:
        button = self._button("answer", "", partial(self._decide, self, self.pending.answer(choice)))
        button.description, button.tooltip, button.layout.width = brief(choice, 60), choice, "auto"
        return button

    def _button(self, key: str, style: str, action: Callable[[], None]) -> Button:
        button = Button(description=self._words(key), button_style=style, layout={"flex": "none"})
        button.on_click(lambda _: action() if self._is_open else None)
        return button


class _Echo:
    """A round trip through the browser.

    While the kernel is busy, a browser holds back a field's second change and sends a click at once. It has sent
    all that it held by the time it echoes a number, which it does through a link that lives in the page.
    """

    def __init__(self) -> None:
        self._sent, self._back = IntText(), IntText()
        self._link = jsdlink((self._sent, "value"), (self._back, "value"))
        self._back.observe(self._arrive, "value")
        self._waiting: dict[int, Callable[[], None]] = {}

    def after(self, action: Callable[[], None]) -> None:
        kernel: Any = Kernel.instance() if Kernel.initialized() else None
        if kernel and kernel.get_parent().get("header", {}).get("msg_type") == "comm_msg":
            self._waiting[self._sent.value + 1] = action
            self._sent.value += 1
        else:  # code clicked, and no browser is behind
            action()

    def _arrive(self, change: Any) -> None:
        for number in [one for one in self._waiting if one <= change.new]:
            self._waiting.pop(number)()


def _results(run: Run) -> list[Result]:
    results = list(run.calls)
    for result in results:
        results += result.steps
    return results


def _place(order: list[Any], call: Any) -> int:
    return order.index(call) if call in order else len(order)


def _is_rejected(result: Result) -> bool:
    return result.error is not None and result.error.kind == "rejected"
