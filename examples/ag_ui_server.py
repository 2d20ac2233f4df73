"""An agent behind AG-UI, the protocol of CopilotKit and other front ends, with each caller as its own user.

pip install ag-ui-langgraph fastapi uvicorn
export TOOLRIG_MODEL=deepseek:deepseek-flash API_USERS='{"<token>": {"id": "customer-1"}}'
uvicorn --factory --app-dir examples ag_ui_server:create_app
"""

import json
import os
import secrets
from typing import Annotated

from ag_ui.core import RunAgentInput
from ag_ui.encoder import EventEncoder
from ag_ui_langgraph import LangGraphAgent
from fastapi import Depends, FastAPI, HTTPException
from fastapi.responses import StreamingResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from toolrig import Agent, User, toolkits


def authenticate(credentials: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> User:
    """Put your own sign-in here. The user must never come from the request's body."""
    for token, user in json.loads(os.environ.get("API_USERS", "{}")).items():
        if secrets.compare_digest(credentials.credentials.encode(), token.encode()):
            return User(**user)
    raise HTTPException(401, "Send a valid bearer token.")


def create_app(agent: Agent | None = None) -> FastAPI:
    graph = (agent or Agent(tools=toolkits.calculator())).graph
    app, encoder = FastAPI(), EventEncoder()

    @app.post("/agent")
    def run(request: RunAgentInput, user: Annotated[User, Depends(authenticate)]) -> StreamingResponse:
        adapter = LangGraphAgent(
            name="toolrig",
            graph=graph,
            config={"configurable": {"user": user}},
            emit_interrupt_outcome=True,
            emit_raw_events=False,  # they hold the system prompt
        )
        events = (encoder.encode(event) async for event in adapter.run(request))
        return StreamingResponse(events, media_type=encoder.get_content_type())

    return app
