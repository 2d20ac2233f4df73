"""`Agent`: a model, its tools and a store."""

import os
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Generic, Unpack, overload

from langchain_core.messages import SystemMessage
from langgraph.store.base import BaseStore
from typing_extensions import TypeForm, TypeVar

from toolrig.delegation import as_tool
from toolrig.driver import Decisions, Driver
from toolrig.events import Event, events
from toolrig.graph.builder import build_graph
from toolrig.graph.checkpoint import checkpointer_for
from toolrig.graph.models.loading import load_model
from toolrig.graph.session.config import AgentConfig
from toolrig.options import (
    Prompt,
    ResumeOptions,
    RunOptions,
    check_kinds,
    deciders_of,
)
from toolrig.run import Run, find_thread, read_run
from toolrig.settings import load_settings
from toolrig.tools.decisions import Pending
from toolrig.tools.definition.context import User, id_of
from toolrig.tools.definition.policy import Options
from toolrig.tools.definition.tool import Tool, ToolLike
from toolrig.tools.errors import ConfigError
from toolrig.tools.pipeline.catalogue import Policies
from toolrig.tools.pipeline.decide import may_decide
from toolrig.tools.pipeline.scope.hooks import OF_THE_RUN, Hooks, Naming
from toolrig.tools.registry import Registry
from toolrig.tools.store import Store
from toolrig.tools.store.stops import stop_runs
from toolrig.tools.store.threads import Thread
from toolrig.tools.util.concurrency import in_thread, iterate_sync, run_sync

if TYPE_CHECKING:
    from langchain_core.embeddings import Embeddings
    from langchain_core.language_models import BaseChatModel

Default = TypeVar("Default", default=str)
Out = TypeVar("Out", default=Any)


class Agent(Generic[Default]):
    """A tool-calling agent whose runs can pause for a person, and survive a crash.

    Args:
        model: A name on the endpoint at OPENAI_BASE_URL, "provider:name", or a LangChain chat model.
        tools: Toolrig tools, LangChain tools, plain functions, or lists of them such as toolkits.
        model_settings: Fields of each request to `model`, such as `temperature`, `thinking` and `extra_body`.
        store: A SQLite path, ":memory:" or a PostgreSQL URL. By default `.toolrig/runs.db`.
        memory: A LangGraph `BaseStore` that tools get as `ToolRuntime.store`, for what is to outlast a thread.
        system_prompt: Replaces the first line of the default. The rules on language, dates and outside text stay.
            It is text, a `SystemMessage`, or a function that names what it wants of `user`, `context` and `thread`.
        policies: Tool options by name pattern, such as `{"get_*": {"read_only": True}}`.
        approve: Decides in code: given a `Pending`, it returns a `Decision`, a bool, or None to leave it to a person.
        approval_timeout: Seconds, or a timedelta, after which a question counts as rejected. By default it never does.
        hooks: Objects with any of `before_model`, `after_model`, `before_call`, `after_call` and `on_pending`.
        state_schema: More keys for the graph's state, which tools can read and update, and a parent graph shares.
        output, tool_choice, parallel_tool_calls, timezone: Defaults for `run`.
        max_steps, max_tokens, max_cost: Budgets for each user message. A step is one model reply.
        context_tokens: The size of the model's context, which requests are kept within. By default its own, if known.
        prices: By model name, the price of a million input tokens and of a million output tokens.
        fallbacks: Models to try, in order, when one stays unavailable.
        model_retries: How often a request that failed for a passing reason is sent again.
        max_concurrency: How many calls of one run may run at once.
        plans: Whether to offer `run_plan`.
        check_figures: In a run about data, send back an answer whose figures nothing backs, and mark what remains.
        small_model: Whether to steer the model as a small one. By default its name tells.
        embeddings, tool_picker: For choosing among more than 20 tools. The picker is a model.

    Attributes:
        graph: The compiled LangGraph.
        registry: The tools, to call or search with no model.
        audit, stats: As on `Registry`.
    """

    def __init__(
        self,
        model: "str | BaseChatModel | None" = None,
        tools: Iterable[ToolLike | Iterable[ToolLike]] = (),
        *,
        model_settings: Mapping[str, Any] | None = None,
        store: str | os.PathLike[str] | Store | None = None,
        memory: BaseStore | None = None,
        system_prompt: str | SystemMessage | Callable[..., Any] | None = None,
        policies: Policies | None = None,
        approve: Callable[[Pending], Any] | None = None,
        approval_timeout: float | timedelta | None = None,
        hooks: Sequence[object] = (),
        state_schema: type | None = None,
        output: TypeForm[Default] = str,  # type: ignore[assignment]
        tool_choice: str = "auto",
        parallel_tool_calls: bool | None = None,
        timezone: str | None = None,
        max_steps: int | None = None,
        max_tokens: int | None = None,
        max_cost: float | None = None,
        context_tokens: int | None = None,
        prices: Mapping[str, Sequence[float]] | None = None,
        fallbacks: "Sequence[str | BaseChatModel]" = (),
        model_retries: int | None = None,
        max_concurrency: int | None = None,
        plans: bool = True,
        check_figures: bool | None = None,
        small_model: bool | None = None,
        embeddings: "Embeddings | str | bool | None" = None,
        tool_picker: "str | BaseChatModel | None" = None,
    ) -> None:
        check_kinds(system_prompt=system_prompt, policies=policies, approve=approve, prices=prices, plans=plans)
        check_kinds(tool_choice=tool_choice, parallel_tool_calls=parallel_tool_calls, fallbacks=fallbacks)
        check_kinds(hooks=hooks, state_schema=state_schema, memory=memory)
        settings = load_settings(
            timezone=timezone,
            approval_timeout=approval_timeout,
            max_steps=max_steps,
            max_tokens=max_tokens,
            max_cost=max_cost,
            context_tokens=context_tokens,
            model_retries=model_retries,
            max_concurrency=max_concurrency,
            check_figures=check_figures,
            small_model=small_model,
        )
        if (model := settings.model if model is None else model) is None:
            raise ConfigError('No model is set. Pass one, such as "deepseek:deepseek-flash", or set TOOLRIG_MODEL.')
        self.registry = Registry(
            tools,
            policies=policies,
            store=settings.store if store is None else store,
            embeddings=embeddings,
            max_concurrency=settings.max_concurrency,
        )
        self.store, self.audit, self.stats = self.registry.store, self.registry.audit, self.registry.stats
        self.config = AgentConfig(
            registry=self.registry,
            models=[
                load_model(model, settings.model_timeout, model_settings),
                *(load_model(one, settings.model_timeout) for one in fallbacks),
            ],
            system_prompt=Naming("system_prompt", system_prompt, OF_THE_RUN)
            if callable(system_prompt)
            else system_prompt,
            tool_choice=tool_choice,
            parallel_tool_calls=parallel_tool_calls,
            output=output,
            max_steps=settings.max_steps,
            max_tokens=settings.max_tokens,
            max_cost=settings.max_cost,
            context_tokens=settings.context_tokens,
            prices=prices or {},
            model_retries=settings.model_retries,
            deciders=deciders_of(approve),
            approval_timeout=settings.approval_timeout,
            tool_picker=None if tool_picker is None else load_model(tool_picker, settings.model_timeout),
            plans=plans,
            timezone=settings.timezone,
            check_figures=settings.check_figures,
            small_model=settings.small_model,
            hooks=Hooks.of(hooks),
            state_schema=state_schema,
            model_timeout=settings.model_timeout,
        )
        self.config.outputs.learn(output)
        self.graph = build_graph(self.config, checkpointer_for(self.store), memory)
        self._driver = Driver(self.graph)

    @overload
    def run(self, prompt: Prompt, *, output: None = None, **options: Unpack[RunOptions]) -> Run[Default]: ...
    @overload
    def run(self, prompt: Prompt, *, output: TypeForm[Out], **options: Unpack[RunOptions]) -> Run[Out]: ...
    def run(self, prompt: Prompt, *, output: Any = None, **options: Unpack[RunOptions]) -> Run[Any]:
        """Send a message, and go on until there is an answer, a person is needed or a budget is spent.

        Args:
            prompt: Text, a list of content blocks, or one user message.
            output: The answer's type: a pydantic model, a dataclass, a TypedDict, or a list or union of such.
            options: See `RunOptions`.
        """
        return run_sync(self._driver.run(prompt, output, options, None))

    @overload
    async def arun(self, prompt: Prompt, *, output: None = None, **options: Unpack[RunOptions]) -> Run[Default]: ...
    @overload
    async def arun(self, prompt: Prompt, *, output: TypeForm[Out], **options: Unpack[RunOptions]) -> Run[Out]: ...
    async def arun(self, prompt: Prompt, *, output: Any = None, **options: Unpack[RunOptions]) -> Run[Any]:
        """`run`, on the caller's event loop. Cancelling it stops the run, which can then be resumed."""
        return await self._driver.run(prompt, output, options, None)

    @overload
    def stream(
        self, prompt: Prompt, *, output: None = None, **options: Unpack[RunOptions]
    ) -> Iterator[Event[Default]]: ...
    @overload
    def stream(
        self, prompt: Prompt, *, output: TypeForm[Out], **options: Unpack[RunOptions]
    ) -> Iterator[Event[Out]]: ...
    def stream(self, prompt: Prompt, *, output: Any = None, **options: Unpack[RunOptions]) -> Iterator[Event[Any]]:
        """`run`, as events. Closing the iterator early stops the run, which can then be resumed."""
        return iterate_sync(self.astream(prompt, output=output, **options))

    @overload
    def astream(
        self, prompt: Prompt, *, output: None = None, **options: Unpack[RunOptions]
    ) -> AsyncIterator[Event[Default]]: ...
    @overload
    def astream(
        self, prompt: Prompt, *, output: TypeForm[Out], **options: Unpack[RunOptions]
    ) -> AsyncIterator[Event[Out]]: ...
    def astream(
        self, prompt: Prompt, *, output: Any = None, **options: Unpack[RunOptions]
    ) -> AsyncIterator[Event[Any]]:
        """`stream`, for `async for`."""
        return events(lambda listener: self._driver.run(prompt, output, options, listener))

    @overload
    def resume(
        self, thread: str, decisions: Decisions = (), *, output: None = None, **options: Unpack[ResumeOptions]
    ) -> Run[Default]: ...
    @overload
    def resume(
        self, thread: str, decisions: Decisions = (), *, output: TypeForm[Out], **options: Unpack[ResumeOptions]
    ) -> Run[Out]: ...
    def resume(
        self, thread: str, decisions: Decisions = (), *, output: Any = None, **options: Unpack[ResumeOptions]
    ) -> Run[Any]:
        """Go on with a thread: with decisions on its pending calls or, with none, after a crash or a stop.

        Args:
            decisions: From `pending.approve()` and its kin, or their dicts or JSON. If one is refused, none counts.
            output: The type that was given to `run`, where this process has not seen it.
            options: See `ResumeOptions`.
        """
        return run_sync(self._driver.resume(thread, decisions, output, options, None))

    @overload
    async def aresume(
        self, thread: str, decisions: Decisions = (), *, output: None = None, **options: Unpack[ResumeOptions]
    ) -> Run[Default]: ...
    @overload
    async def aresume(
        self, thread: str, decisions: Decisions = (), *, output: TypeForm[Out], **options: Unpack[ResumeOptions]
    ) -> Run[Out]: ...
    async def aresume(
        self, thread: str, decisions: Decisions = (), *, output: Any = None, **options: Unpack[ResumeOptions]
    ) -> Run[Any]:
        """`resume`, on the caller's event loop."""
        return await self._driver.resume(thread, decisions, output, options, None)

    @overload
    def stream_resume(
        self, thread: str, decisions: Decisions = (), *, output: None = None, **options: Unpack[ResumeOptions]
    ) -> Iterator[Event[Default]]: ...
    @overload
    def stream_resume(
        self, thread: str, decisions: Decisions = (), *, output: TypeForm[Out], **options: Unpack[ResumeOptions]
    ) -> Iterator[Event[Out]]: ...
    def stream_resume(
        self, thread: str, decisions: Decisions = (), *, output: Any = None, **options: Unpack[ResumeOptions]
    ) -> Iterator[Event[Any]]:
        """`resume`, as events."""
        return iterate_sync(self.astream_resume(thread, decisions, output=output, **options))

    @overload
    def astream_resume(
        self, thread: str, decisions: Decisions = (), *, output: None = None, **options: Unpack[ResumeOptions]
    ) -> AsyncIterator[Event[Default]]: ...
    @overload
    def astream_resume(
        self, thread: str, decisions: Decisions = (), *, output: TypeForm[Out], **options: Unpack[ResumeOptions]
    ) -> AsyncIterator[Event[Out]]: ...
    def astream_resume(
        self, thread: str, decisions: Decisions = (), *, output: Any = None, **options: Unpack[ResumeOptions]
    ) -> AsyncIterator[Event[Any]]:
        """`stream_resume`, for `async for`."""
        return events(lambda listener: self._driver.resume(thread, decisions, output, options, listener))

    @overload
    def get_run(self, thread: str, *, user: User | None = None, output: None = None) -> Run[Default]: ...
    @overload
    def get_run(self, thread: str, *, user: User | None = None, output: TypeForm[Out]) -> Run[Out]: ...
    def get_run(self, thread: str, *, user: User | None = None, output: Any = None) -> Run[Any]:
        """The thread's latest run as it stands, whichever process runs it."""
        return run_sync(self.aget_run(thread, user=user, output=output))

    @overload
    async def aget_run(self, thread: str, *, user: User | None = None, output: None = None) -> Run[Default]: ...
    @overload
    async def aget_run(self, thread: str, *, user: User | None = None, output: TypeForm[Out]) -> Run[Out]: ...
    async def aget_run(self, thread: str, *, user: User | None = None, output: Any = None) -> Run[Any]:
        """`get_run`, on the caller's event loop."""
        check_kinds(user=user)
        self.config.outputs.learn(output)
        return await self.store.run(read_run, self.graph.checkpointer, self.store, thread, user, self.config.outputs)

    def cancel(self, thread: str, *, user: User | None = None) -> bool:
        """Stop the thread's run, whichever process runs it. False if it was not running.

        The run ends as "stopped" with the reason "cancelled", and `resume` or a new message goes on from there.
        The model's reply, reads and sub-agents stop at once. A write that has started finishes, and is recorded.
        """
        check_kinds(user=user)
        threads = self.store.family(thread)
        for one in threads:
            one.check_open_to(id_of(user))
        return stop_runs(self.store.threads, threads)

    async def acancel(self, thread: str, *, user: User | None = None) -> bool:
        """`cancel`, without blocking the caller's event loop."""
        return await in_thread(self.cancel, thread, user=user)

    def as_tool(self, name: str, description: str, **options: Unpack[Options]) -> Tool:
        """This agent as a tool for another, with the one parameter `task`.

        Each delegation has a history and a ledger of its own, in the caller's store. Its questions wait in the
        caller's run. The user, context, budget and untrusted mark pass down, and usage and the mark pass up.
        """
        return as_tool(self.graph, name, description, options)

    def pending(self, *, user: User | None = None, everybody: bool = False) -> list[Pending]:
        """What waits, oldest first: in the user's threads, or for their decision.

        With no user, that is in the threads that have no owner. `everybody` gives all, as for an operator.
        """
        check_kinds(user=user)
        return [
            one
            for one, owner in self.store.questions.waiting()
            if (everybody and not user) or owner == id_of(user) or may_decide(one, user, False)
        ]

    def threads(self, *, user: User | None = None, limit: int = 50, everybody: bool = False) -> list[Thread]:
        """The latest threads: the user's or, with no user, those that have no owner. `everybody` gives all."""
        check_kinds(user=user)
        return self.store.threads.recent(limit, user.id if user else None if everybody else "")

    def delete_thread(self, thread: str, *, user: User | None = None) -> None:
        """Delete a thread's messages, ledger, results, files and audit lines, and those of its sub-agents."""
        check_kinds(user=user)
        record = find_thread(self.store, thread)
        record.check_open_to(id_of(user))
        self.store.delete_thread(record, id_of(user))

    def prune(self, older_than: timedelta | float, *, user: User | None = None) -> list[str]:
        """Delete, as `delete_thread` does, each thread that has been idle for this long, and return their names.

        A thread that runs, or in which a call waits, is kept however old it is.

        Args:
            older_than: A timedelta, or seconds.
            user: Only this user's threads. By default it is everybody's, since this is for a scheduled job.
        """
        check_kinds(user=user)
        return self.store.prune(older_than, id_of(user))
