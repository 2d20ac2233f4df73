"""Which thread an invocation belongs to, from its config."""

import contextlib
import secrets
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig

from toolrig.tools.calls import is_from_user
from toolrig.tools.definition.context import User
from toolrig.tools.pipeline.scope import ENCLOSING
from toolrig.tools.threads.session import Place, Visit
from toolrig.tools.util import internals
from toolrig.tools.util.serialise import digest

_INVOKED: WeakKeyDictionary[object, list[int]] = WeakKeyDictionary()  # by task, the numbers of its invocations


@contextlib.contextmanager
def place_in_node(config: RunnableConfig, given: Any) -> Iterator[Place]:
    """The place of an agent that another graph's task invokes. Tasks that can run at once get threads of their own."""
    known, metadata = config["configurable"], config.get("metadata", {})
    root, tasks = str(known.get("thread_id") or secrets.token_hex(16)), known.get("checkpoint_ns", "").split("|")
    name = "/".join([root, *(task.partition(":")[0] for task in tasks)])
    if (branch := internals.send_index(metadata)) is not None:
        name += f"#{branch}"
    if len(tasks) > 1:  # whether the tasks above run beside others cannot be seen from here
        name += f"@{digest(tasks[:-1])[:8]}"
    used = _INVOKED.setdefault(internals.task_of(known), [])
    used.append(number := min(set(range(len(used) + 1)).difference(used)))
    step = metadata.get("langgraph_step") if internals.checkpointer_of(known) else None
    try:
        yield Place(
            f"{name}+{number}" if number else name,
            user_in(known),
            root,
            _visit(config, step, given.get("messages") if isinstance(given, Mapping) else None),
        )
    except Exception:
        used.remove(number)  # a retry belongs to the same thread
        raise


def place_of_host(config: RunnableConfig, messages: Sequence[BaseMessage]) -> Place:
    """The place of the graph whose node made this config. With no thread of its own, its first message names it."""
    known = config["configurable"]
    root = str(known.get("thread_id") or f"run-{digest(messages[0].id)}")
    if not (above := known["checkpoint_ns"].split("|")[:-1]):
        return Place(root, user_in(known))
    name = "/".join([root, *(task.partition(":")[0] for task in above)])
    return Place(f"{name}@{digest(above)[:8]}", user_in(known), root, _visit(config, 0, messages))


def _visit(config: RunnableConfig, step: int | None, messages: Any) -> Visit:
    given = reversed(messages) if isinstance(messages, list) else ()
    turn = next((one.id for one in given if isinstance(one, BaseMessage) and is_from_user(one)), None)
    known, metadata = config["configurable"], config.get("metadata", {})
    return Visit(step, internals.sent_back_to(known, metadata), internals.is_resumed(known), turn)


def user_in(configurable: Mapping[str, Any]) -> User | None:
    """Only objects count, which a server's client, sending JSON, cannot supply."""
    if isinstance(user := configurable.get("user"), User):
        return user
    authenticated = configurable.get("langgraph_auth_user")
    if identity := getattr(authenticated, "identity", None):
        return User(identity, getattr(authenticated, "permissions", None) or ())
    return None


def user_of_tool(thread_is_named: bool) -> User | None:
    """An agent that a tool runs acts for that tool's user, unless it is given a thread, which may be anybody's."""
    enclosing = ENCLOSING.get()
    return enclosing.batch.scope.user if enclosing and not thread_is_named else None
