"""One thread at the terminal: its runs, their questions, and how each ends."""

import contextlib
import secrets
import signal
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from toolrig.agent import Agent
from toolrig.cli.approvals import allowing, ask, offer_withdrawal, print_pending
from toolrig.cli.loading import load_tools, require
from toolrig.cli.options import Options
from toolrig.cli.progress import Progress
from toolrig.cli.records import print_warnings, usage_line
from toolrig.cli.terminal import Code, err, has_person, note, print_json
from toolrig.events import Event
from toolrig.formatting import warnings, why_stopped, without_schemas
from toolrig.graph.models.errors import ModelError
from toolrig.run import Run
from toolrig.texts import words_for
from toolrig.tools.decisions import Decision, Pending
from toolrig.tools.definition.tool import Tool
from toolrig.tools.errors import DecisionError, ThreadAccessError, ThreadNotFoundError
from toolrig.tools.pipeline.attachments import block_for
from toolrig.tools.pipeline.decide import may_decide, may_withdraw
from toolrig.tools.pipeline.execution import wait_for_writes


class Conversation:
    """`settings` are those of `Agent`, each with a flag of the same name."""

    def __init__(
        self,
        options: Options,
        thread: str | None,
        allow: Sequence[str] | None = None,
        model: Any = None,
        tools: Iterable[Tool] | None = None,
        **settings: Any,
    ) -> None:
        self.options, self.user = options, options.acting
        self.start_anew(thread)
        self.words = words_for()
        self.interrupted = self.is_chat = False
        self._warned: list[str] = []
        self._attached: list[Path] = []
        self.asks = has_person() and not options.json
        allowed: set[str] = set()
        self.agent = Agent(
            model or options.needed_model(),
            load_tools(options) if tools is None else tools,
            store=options.location,
            approve=allowing(allowed) if allow else None,
            **options.for_model,
            **settings,
        )
        registry = self.agent.registry
        require(registry, allow or (), "--allow names {}, but there is no such tool. `toolrig tools` lists them.")
        allowed.update(registry[name].name if name in registry else name for name in allow or ())
        given = [*(("allow", name) for name in allow or ()), *settings.items()]
        self._flags = [word for name, value in given if value for word in (f"--{name.replace('_', '-')}", str(value))]

    def start_anew(self, thread: str | None = None) -> None:
        self.thread = secrets.token_hex(4) if thread is None else thread
        self._left: set[str] = set()  # the questions that got no decision, which only a resume brings up again

    def current(self) -> Run:
        run = self.agent.get_run(self.thread, user=self.user)
        self._listen(run.prompt)
        return run

    def attach(self, paths: Iterable[Path]) -> None:
        """Have the files go with the next message. One that cannot is refused now, before that is typed."""
        for path in paths:
            block_for(path)
            self._attached.append(path)

    def send(self, prompt: str, request_id: str | None = None) -> Run:
        self._listen(prompt)
        self._warned, files, self._attached = [], self._attached, []
        return self._settle(
            self.agent.stream(prompt, thread=self.thread, user=self.user, request_id=request_id, attachments=files)
        )

    def resume(self, decisions: Sequence[Decision] = ()) -> Run:
        # Without its tool, a waiting call would end as "not found", and its approval would be spent.
        waiting = [pending.tool for pending in self.current().pending]
        require(
            self.agent.registry, waiting, "A call to {} waits, but that tool is not loaded. Give the run's --tools."
        )
        self._left = set()
        return self._settle(self._resuming(decisions), may_take_back=not decisions)

    def finish(self, run: Run) -> Code:
        """Say where the run stands, and how to go on with it."""
        if self.options.json:
            print_json(run.to_dict())
        code = self.conclude(run)
        return Code.INTERRUPTED if self.interrupted else code

    def conclude(self, run: Run) -> Code:
        if run.status == "done":
            note("\n" * err.is_terminal + usage_line(run, self.words))
            if run.pending:
                note(self.words("still_waiting", tools=", ".join(one.tool for one in run.pending)), "yellow")
                self._hint(self.words("to_decide"))
            return Code.DONE
        note(usage_line(run, self.words))
        if run.status != "waiting":
            note(why_stopped(run.reason, self.words), "yellow")
            self._hint(self.words("go_on"))
            return Code.STOPPED
        if self.is_chat:
            self._hint(self.words("to_decide"))
            return Code.WAITING
        for pending in run.pending:
            if not self.asks:
                print_pending(err, pending, self.words)
            if pending.reason == "question" and may_decide(pending, self.user, True):
                self._hint(self.words("to_answer", tool=pending.tool), "--answer", pending.id, "TEXT")
            elif may_decide(pending, self.user, True):
                self._hint(self.words("to_approve", tool=pending.tool), "--approve", pending.id)
            else:
                who = f"--user ID --permission {pending.approvers}"
                self._hint(self.words("to_approve_as", tool=pending.tool, flags=who), "--approve", pending.id)
                if may_withdraw(pending, self._is_owner()):
                    self._hint(self.words("to_withdraw", tool=pending.tool), "--reject", pending.id)
        note(self.words("or_decide" if any(one.reason != "question" for one in run.pending) else "or_skip"))
        return Code.WAITING

    def waits_for_others(self, run: Run) -> bool:
        """Whether the next message would decline nothing."""
        return bool(run.pending) and not any(may_decide(one, self.user, True) for one in run.pending)

    def _settle(self, events: Iterator[Event], may_take_back: bool = False) -> Run:
        """Follow a run, and ask its questions for as long as the person answers them."""
        self.interrupted = False
        try:
            run = self._follow(events)
            self.thread = run.thread  # a request id leads to the thread that first had it
            while self.asks and (decisions := self._decisions(run, may_take_back)):
                try:
                    run = self._follow(self._resuming(decisions))
                except DecisionError as error:
                    note(f"{without_schemas(str(error))}\n{self.words('not_recorded')}", "red")
                    run = self.current()
            return self._after_writes(run)
        except KeyboardInterrupt:
            self.interrupted = True
            err.line()
            with contextlib.suppress(ThreadNotFoundError, ThreadAccessError):
                return self._after_writes(self.current())
            raise
        except ModelError as error:
            self.thread = error.thread or self.thread
            with contextlib.suppress(ThreadAccessError):  # an approver's access ends with the decision
                if self.current().calls:  # otherwise nothing is lost by sending the message again
                    self._hint(self.words("work_kept"))
            raise

    def _after_writes(self, run: Run) -> Run:
        """A run that was stopped, once the writes that it had started have ended."""
        if not (writes := [call.tool for call in run.calls if call.running]):
            return run
        handler = signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python's own would wait for them again at exit
        try:
            note(self.words("finishing", tools=", ".join(writes)), "yellow")
            wait_for_writes()
        finally:
            signal.signal(signal.SIGINT, handler)
        return self.current()

    def _decisions(self, run: Run, may_take_back: bool) -> list[Decision]:
        decisions = []
        for pending in [one for one in run.pending if one.id not in self._left]:
            if decision := self._decision(pending, may_take_back):
                decisions.append(decision)
            else:
                self._left.add(pending.id)
        return decisions

    def _decision(self, pending: Pending, may_take_back: bool) -> Decision | None:
        """A call that has just been sent to somebody else is only shown. To withdraw it is offered on a resume."""
        is_owner = self._is_owner()
        if may_decide(pending, self.user, is_owner):
            return ask(pending, self.words)
        if may_take_back and may_withdraw(pending, is_owner):
            return offer_withdrawal(pending, self.words)
        print_pending(err, pending, self.words)
        return None

    def _is_owner(self) -> bool:
        thread = self.agent.store.threads.get(self.thread)
        return bool(thread and thread.is_open_to(self.user.id if self.user else None))

    def _resuming(self, decisions: Sequence[Decision]) -> Iterator[Event]:
        return self.agent.stream_resume(self.thread, decisions, user=self.user)

    def _follow(self, events: Any) -> Run:
        with contextlib.closing(events):
            run = Progress(not self.options.json, self.words).follow(events)
        if not self.options.json:  # as soon as they are known, so that they come before any question
            known = warnings(run, self.words)
            print_warnings([one for one in known if one not in self._warned])
            self._warned += known
        return run

    def _listen(self, message: str) -> None:
        """Speak the message's language. A lone "ok" or number tells nothing of it."""
        if " " in message.strip() or not message.isascii():
            self.words = words_for(message)

    def _hint(self, lead: str, *decision: str) -> None:
        if self.is_chat:
            note(f"{lead} /resume", "")
        elif self.options.model and self.options.location != ":memory:":
            thread = f"--thread={self.thread}" if self.thread.startswith("-") else self.thread
            note(lead, "")
            note(f"  {self.options.command_line('resume', thread, *decision, *self._flags)}", "bold")
