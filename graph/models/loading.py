"""From a name, a `provider:name` string or a LangChain chat model to a `Model`."""

import sys
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from importlib import import_module
from typing import Any
from urllib.parse import urlsplit

from langchain_core.runnables import RunnableConfig, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.config import merge_configs
from pydantic import ValidationError

from toolrig.graph.models.base import Model
from toolrig.graph.models.completions import Completions
from toolrig.graph.models.ollama import Ollama
from toolrig.graph.models.presets import PRESETS, is_named
from toolrig.graph.models.prices import Listing
from toolrig.graph.models.settings import split_settings
from toolrig.graph.models.transports import Direct, ThroughSdk
from toolrig.tools.environment import extra, setting
from toolrig.tools.errors import ConfigError
from toolrig.tools.safety.redaction import register_secret
from toolrig.tools.util.internals import is_stock_openai, openai_request_body, uses_responses_api

_OLLAMA_PORT = 11434
_SDK_OPTIONS = {"extra_headers": "headers", "extra_query": "params", "timeout": "timeout"}


def load_model(model: Any, timeout: float = 300.0, settings: Mapping[str, Any] | None = None) -> Model:
    if isinstance(model, str) and model.strip():
        return _from_name(model.strip(), timeout, settings)
    from toolrig.graph.models.chat import Chat  # a model that is named needs none of LangChain's

    outer, bound, config = _unwrap(model)
    inner = _unwrap(outer.runnable)[0] if isinstance(outer, RunnableWithFallbacks) else outer
    if not hasattr(inner, "astream") or not hasattr(inner, "bind_tools"):
        raise ConfigError(
            f'A model is a name such as "deepseek:deepseek-flash" or a LangChain chat model, not {model!r:.80}.'
        )
    url = str(getattr(getattr(inner, "root_async_client", None), "base_url", "")).rstrip("/")
    prefix, preset = _preset_of(inner, url)
    given, fields = split_settings(settings, preset.get("thinking") if url or "class" in preset else None)
    bound = {**bound, **given}
    if fields:
        place = preset.get("extra_body_as", "extra_body")
        bound[place] = {**(bound.get(place) or getattr(inner, place, None) or {}), **fields}
    names = (getattr(inner, field, None) for field in ("model_name", "model", "model_id", "deployment_name"))
    name = bound.get("model") or next((one for one in names if one and isinstance(one, str)), type(inner).__name__)
    profile = getattr(inner, "profile", None) or {}
    takes_images = bool(profile.get("image_inputs", is_named(name, "take_images")))
    served_at = url or (_url(preset, getattr(inner, "base_url", None)) if prefix == "ollama" else "")
    context = _ollamas_own(served_at, name, timeout, is_ollama=prefix == "ollama")
    provider, listing = preset.get("traced_as", prefix), Listing(name, preset.get("listed_as"), url)
    may_switch = outer is inner and getattr(inner, "use_responses_api", False) is None

    def responses(**changes: Any) -> Model:
        copy = inner.model_copy(update={"use_responses_api": True, **changes})
        return Chat(copy, copy, name, takes_images, bound, {} if changes else config, provider, listing)

    if not _speaks_completions(outer, bound):
        if may_switch and is_named(name, "need_responses"):
            return responses()
        return Chat(outer, inner, name, takes_images, bound, config, provider, listing, context)
    body = openai_request_body(inner, bound)
    options = {option: value for key, option in _SDK_OPTIONS.items() if (value := body.pop(key, None))}
    body.update(body.pop("extra_body", None) or {})
    body = {key: value for key, value in body.items() if key not in ("messages", "n") and value is not None}
    body["stream"] = not inner.disable_streaming and (inner.streaming or "streaming" not in inner.model_fields_set)
    return Completions(
        name,
        ThroughSdk(inner, options, timeout),
        takes_images,
        body,
        config=merge_configs({"callbacks": inner.callbacks, "tags": inner.tags or []}, config),
        provider=provider,
        listing=listing,
        profile=profile,
        context=context,
        responses=partial(responses, callbacks=None) if may_switch else None,
    )


def _preset_of(model: Any, url: str) -> tuple[str, dict[str, Any]]:
    """A LangChain model's provider, by its class or its address."""
    modules = [base.__module__.partition(".")[0] for base in type(model).__mro__]
    for prefix, preset in PRESETS["providers"].items():
        if preset.get("module") in modules or url.removesuffix("/v1") == preset.get("url", "?").removesuffix("/v1"):
            return prefix, preset
    if getattr(model, "azure_endpoint", None):
        return "azure.ai.openai", {"thinking": "effort", "listed_as": "azure"}
    return (
        ("openai", PRESETS["providers"]["openai"])
        if url
        else (modules[0].removeprefix("langchain_"), {"listed_as": ""})
    )


def _unwrap(model: Any) -> tuple[Any, dict[str, Any], RunnableConfig]:
    """The model inside `bind`, `with_config` and `with_retry`, with the arguments and config that they gave it."""
    if not isinstance(model, RunnableBindingBase):
        return model, {}, {}
    inner, bound, config = _unwrap(model.bound)
    return inner, {**bound, **model.kwargs}, merge_configs(config, model.config)


def _from_name(text: str, timeout: float, settings: Mapping[str, Any] | None) -> Model:
    prefix, _, name = text.partition(":")
    if prefix == "local":
        with extra("local"):
            from toolrig.graph.models.local.model import embedded
        return embedded(name, timeout, settings)
    if not name or prefix not in PRESETS["providers"]:
        prefix, name = "openai", text
    preset = PRESETS["providers"][prefix]
    if "class" in preset:
        found = {argument: value for argument, key in preset["arguments"].items() if (value := setting(key))}
        with extra(preset["extra"]):
            kind = getattr(import_module(preset["module"]), preset["class"])
        return load_model(_made(kind, model=name, timeout=int(timeout) or 1, **found), timeout, settings)
    url = _url(preset)
    key = next(filter(None, map(setting, preset["keys"])), None)
    keyless = preset.get("keyless") or (preset.get("keyless_elsewhere") and url != preset["url"])
    given, fields = split_settings(settings, preset["thinking"])
    direct = Direct(url, key, preset["keys"][0], not keyless, timeout, given.pop("extra_headers", None))
    body = given | fields
    ollama = Ollama(direct, name, (body.get("options") or body).get("num_ctx")) if prefix == "ollama" else None

    def responses() -> Model:
        from langchain_openai import ChatOpenAI

        options = {"base_url": url, "api_key": key or "none", "timeout": timeout, "use_responses_api": True}
        return load_model(_made(ChatOpenAI, model=name, **options), timeout, settings)

    return Completions(
        name,
        ollama or direct,
        is_named(name, "take_images"),
        body,
        preset.get("with_tools"),
        provider=preset.get("traced_as", prefix),
        listing=Listing(name, preset.get("listed_as"), url),
        responses=responses if prefix == "openai" and (key or keyless) else None,
        context=ollama.context_size if ollama else _ollamas_own(url, name, timeout),
    )


def _ollamas_own(
    url: str, name: str, timeout: float, is_ollama: bool = False
) -> Callable[[], Awaitable[int | None]] | None:
    """Asks for the context that Ollama gives a model by itself, where it is reached by a way that cuts in silence."""
    if is_ollama or urlsplit(url).netloc.endswith(f":{_OLLAMA_PORT}"):
        return Ollama(Direct(url, None, "", False, timeout), name, None).default_context
    return None


def _made(kind: Any, **arguments: Any) -> Any:
    register_secret(arguments.get("api_key"))
    try:
        return kind(max_retries=0, **arguments)
    except ValidationError as error:
        raise ConfigError(f"{kind.__name__} cannot be set up. {' '.join(error.errors()[0]['msg'].split())}") from None


def _url(preset: dict[str, Any], given: str | None = None) -> str:
    name, url = next(((name, url) for name in preset["urls"] if (url := setting(name))), ("", preset["url"]))
    name, url = ("base_url", given) if given else (name, url)
    if preset.get("takes_bare_host"):
        if "://" not in url:
            url = f"http://{url}" if ":" in url else f"http://{url}:{_OLLAMA_PORT}"
        url = url if urlsplit(url).path.strip("/") else f"{url.rstrip('/')}/v1"
    if not url.startswith(("http://", "https://")):
        raise ConfigError(f"{name} must start with http:// or https://.")
    return str(url).rstrip("/").removesuffix("/chat/completions")


def _speaks_completions(model: Any, bound: dict[str, Any]) -> bool:
    """Whether it is a `ChatOpenAI` on chat completions, with no subclass's changes that reading raw would bypass."""
    base = getattr(sys.modules.get("langchain_openai.chat_models.base"), "BaseChatOpenAI", None)
    if base is None or not isinstance(model, base) or not model.root_async_client:
        return False
    return not uses_responses_api(model, bound) and is_stock_openai(model)
