"""The agent that the server runs while many chats are measured."""

import os

from sennit import LLM, Agent, Price

model = LLM("openai-chat:mock", base_url=os.environ["MOCK_URL"], api_key="x", price=Price(1, 1))
clerk = Agent("clerk", model=model)
