"""A long-lived command loads its agents' models before anyone calls them."""

import gc

from sennit import LLM, Agent, Runtime, flow
from sennit.runtime.warming import warm_up


async def test_the_models_that_a_flow_reaches_are_loaded_even_if_one_has_no_key(monkeypatch):
    monkeypatch.delenv("DEEPSEEK_API_KEY", raising=False)
    keyless = Agent("keyless", model=LLM("deepseek:deepseek-flash"))
    local = Agent("local", model=LLM("openai-chat:mock", base_url="http://127.0.0.1:1/v1"))

    @flow
    async def both(text: str) -> str:
        return await local(await keyless(text))

    await warm_up(Runtime(":memory:", [both]))
    assert keyless.model._is_loaded and local.model._connector is not None
    assert not any(each is local for each in gc.get_objects()), "The collector still walks what was loaded."
