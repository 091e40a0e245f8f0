import asyncio
import json
import os
import subprocess
import sys
from enum import Enum
from typing import Literal

import pytest
from pydantic import BaseModel, create_model

from sennit.errors import MissingExtra, ModelError, UsageError
from sennit.models.classifier import Classifier
from sennit.models.embeddings import LocalEmbedder, unit
from sennit.models.messages import Message, Request
from tests.mock_provider import MockProvider

EXAMPLES = {"refund": ["money back", "refund my money"], "delivery": ["where is my parcel", "late parcel"]}


class WordCounts:
    name = "words"

    def __init__(self, english_only=False):
        self.english_only = english_only
        self.seen = []

    async def embed(self, texts):
        self.seen += texts
        await asyncio.sleep(0)
        return [unit([text.count(word) for word in ("money", "refund", "parcel", "late")]) for text in texts]


class Intent(Enum):
    REFUND = "refund"
    DELIVERY = "delivery"


class Triage(BaseModel):
    tone: Literal["calm", "angry"] = "calm"
    intent: Intent
    confidence: float
    sure: bool = True


async def answer(text, output=None, **options):
    messages = Message("user", "my parcel"), Message("user", text), Message("assistant", "parcel")
    deltas = []
    classifier = Classifier(EXAMPLES, embedder=WordCounts(), **options)
    reply = await classifier.complete(
        Request(messages, output=output and output.model_json_schema()), deltas.append
    )
    assert deltas == [reply.message.content]
    return reply.message.content


async def test_the_nearest_centre_wins_with_its_score_and_lead():
    found = await Classifier(EXAMPLES, embedder=WordCounts()).classify("money money parcel")
    assert (found.label, round(found.score, 2), round(found.lead, 2)) == ("refund", 0.83, 0.41)


async def test_the_last_user_message_is_answered_with_its_label():
    assert await answer("money") == "refund"


async def test_full_width_letters_are_read_as_ordinary_ones():
    assert await answer("ｐａｒｃｅｌ") == "delivery"


async def test_a_typed_answer_has_the_label_the_confidence_and_whether_it_is_sure():
    expected = {"intent": "refund", "confidence": 0.8263, "sure": True}
    assert json.loads(await answer("money money parcel", Triage)) == expected
    assert not Triage.model_validate_json(await answer("money money parcel", Triage, margin=0.5)).sure


async def test_the_label_may_be_an_optional_literal_with_further_choices():
    output = create_model("Route", to=(Literal["refund", "delivery", "human"] | None, None))
    assert await answer("late", output) == '{"to": "delivery"}'


@pytest.mark.parametrize(
    ("fields", "fix"),
    [
        ({"intent": Intent, "order_id": str}, "cannot fill 'order_id' of Out"),
        ({"intent": Intent, "confidence": str}, "cannot fill 'confidence'"),
        ({"intent": Literal["refund", "other"]}, r"Literal\['refund', 'delivery'\]"),
    ],
)
async def test_an_output_that_it_cannot_fill_is_refused(fields, fix):
    with pytest.raises(UsageError, match=fix):
        await answer("money", create_model("Out", **fields))


@pytest.mark.parametrize("text", ["我要退款", "订单 AB-5521 refund 到哪了", "Где моя посылка?", " "])
async def test_unreadable_text_fails_for_good_before_any_model_is_loaded(text):
    embedder = WordCounts(english_only=True)
    with pytest.raises(ModelError) as caught:
        await Classifier(EXAMPLES, embedder=embedder).classify(text)
    assert not caught.value.retryable and not embedder.seen


async def test_accents_emoji_and_a_foreign_name_are_still_english():
    classifier = Classifier(EXAMPLES, embedder=WordCounts(english_only=True))
    assert (await classifier.classify("My café parcel is late 😡, 李明")).label == "delivery"


async def test_other_scripts_are_left_to_an_embedder_that_reads_them():
    examples = EXAMPLES | {"refund": ["money", "退款"]}
    english, multilingual = WordCounts(english_only=True), WordCounts()
    await Classifier(examples, embedder=english).classify("money")
    await Classifier(examples, embedder=multilingual).classify("我要退款")
    assert "退款" not in english.seen and "退款" in multilingual.seen


def test_examples_are_embedded_once_across_calls_and_loops():
    embedder = WordCounts()
    classifier = Classifier(EXAMPLES, embedder=embedder)

    async def many():
        await asyncio.gather(*(classifier.classify("money") for _ in range(5)))

    asyncio.run(many())
    asyncio.run(many())
    assert embedder.seen.count("late parcel") == 1


@pytest.mark.parametrize(
    ("examples", "fix"),
    [
        ({"a": ["x"]}, "two labels"),
        ({"a": ["x"], "b": []}, "'b' has no example"),
        ({"a": ["x"], "b": "y"}, "in a list"),
    ],
)
def test_unusable_examples_are_refused(examples, fix):
    with pytest.raises(UsageError, match=fix):
        Classifier(examples)


def test_it_is_free_and_says_what_it_is():
    classifier = Classifier(EXAMPLES)
    assert classifier.cost(100, 100) == 0
    assert classifier.name == "local-embedding-classifier:Xenova/all-MiniLM-L6-v2"


async def test_a_folder_without_a_model_names_the_missing_file(tmp_path):
    with pytest.raises(UsageError, match=r"there is no .*model\.onnx"):
        await LocalEmbedder(tmp_path).embed(["tea"])


async def test_a_missing_extra_names_its_install_command(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "fastembed", None)
    with pytest.raises(MissingExtra, match='pip install "fastembed'):
        await LocalEmbedder(tmp_path).embed(["tea"])


DOWNLOAD_TWICE = """
import asyncio, sys
from sennit.errors import ModelError
from sennit.models.embeddings import LocalEmbedder

connections = []
sys.addaudithook(lambda event, args: event == "socket.connect" and connections.append(args))
embedder = LocalEmbedder()
assert "fastembed" not in sys.modules
for _ in range(2):
    try:
        asyncio.run(embedder.embed(["tea"]))
    except ModelError as error:
        print(error.retryable, len(connections), "HF_ENDPOINT" in str(error))
"""


@pytest.mark.slow
def test_a_failed_download_is_tried_once_and_is_not_retryable(tmp_path):
    with MockProvider() as gone:
        env = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        env |= {"HF_ENDPOINT": gone.origin, "HF_HOME": str(tmp_path), "no_proxy": "127.0.0.1"}
    done = subprocess.run([sys.executable, "-c", DOWNLOAD_TWICE], env=env, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["False 1 True"] * 2, done.stderr
