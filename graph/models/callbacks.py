"""LangChain's callbacks for a model that is read raw, so that tracing and `stream_mode="messages"` see it."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from langchain_core.callbacks import AsyncCallbackManager
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, LLMResult

from toolrig.graph.models.base import Reply, Request
from toolrig.graph.models.completions import Completions
from toolrig.graph.models.text_calls import TextFilter
from toolrig.tools.util.serialise import to_json

# Other fields of a request may hold credentials.
_TRACED = ("model", "stream", "temperature", "top_p", "max_tokens", "max_completion_tokens", "seed", "reasoning_effort")


async def fill_observed(
    model: Completions,
    fill: Callable[[Request, Reply], Awaitable[None]],
    request: Request,
    reply: Reply,
    finish: Callable[[], AIMessage],
) -> AIMessage:
    """Fill the reply and `finish` it into a message, reporting the start, each piece of text and the end."""
    config, own, tools = request.config, model.config, [entry.definition() for entry in request.tools]
    settings = {name: one for name, one in model.parameters.items() if name in _TRACED}
    facts = {"provider": model.provider, "model_name": model.name, "model_type": "chat"}
    facts |= {name: settings[name] for name in ("temperature", "max_tokens") if name in settings}
    manager = AsyncCallbackManager.configure(
        config.get("callbacks"),
        own.get("callbacks"),
        local_tags=own.get("tags"),
        local_metadata=own.get("metadata"),
        inheritable_tags=config.get("tags"),
        inheritable_metadata={**config.get("metadata", {}), **{f"ls_{name}": one for name, one in facts.items()}},
    )
    # Tracers know a model by its class, so this one goes by that of LangChain's client for the same protocol.
    (run,) = await manager.on_chat_model_start(
        {
            "name": model.name,
            "id": ["langchain", "chat_models", "openai", "ChatOpenAI"],
            "kwargs": {"model": model.name},
        },
        [list(request.messages)],
        name=model.name,
        invocation_params={
            **settings,
            "model_name": model.name,
            "_type": "openai-chat",
            **({"tools": tools} if tools else {}),
        },
        options={"stop": None},
        batch_size=1,
    )
    pieces: asyncio.Queue[dict[str, Any] | None] = asyncio.Queue()

    def put_thought(text: str) -> None:
        pieces.put_nowait({"text": "", "additional_kwargs": {"reasoning_content": text}})

    show, think = reply.on_text, reply.on_reasoning
    filtered = TextFilter(lambda text: pieces.put_nowait({"text": text}), put_thought)

    def on_reasoning(text: str) -> None:
        put_thought(text)
        if think:
            think(text)

    def on_text(text: str) -> None:
        filtered(text)
        if show:
            show(text)

    async def report(text: str, **fields: Any) -> None:
        await run.on_llm_new_token(
            text, chunk=ChatGenerationChunk(message=AIMessageChunk(content=text, id=reply.id, **fields))
        )

    async def relay() -> None:
        while piece := await pieces.get():
            await report(**piece)

    reply.on_text, reply.on_reasoning = on_text, on_reasoning
    relaying = asyncio.create_task(relay())
    try:
        await fill(request, reply)
        message = finish()
        filtered.release(str(message.text))
        pieces.put_nowait(None)
        await relaying
    except BaseException as error:
        relaying.cancel()
        await run.on_llm_error(error)
        raise
    for index, call in enumerate(message.tool_calls):  # apart, as providers send them and as AG-UI's adapter expects
        await report("", tool_call_chunks=[tool_call_chunk(name=call["name"], args="", id=call["id"], index=index)])
        await report("", tool_call_chunks=[tool_call_chunk(args=to_json(call["args"]), index=index)])
    ending = "tool_calls" if message.tool_calls and reply.finish == "stop" else reply.finish
    message.response_metadata |= {"model_name": model.name, "finish_reason": ending}
    await report("", usage_metadata=message.usage_metadata, chunk_position="last")
    await run.on_llm_end(
        LLMResult(
            generations=[[ChatGeneration(message=message, generation_info={"finish_reason": ending})]],
            llm_output={"model_name": model.name},
        )
    )
    return message
