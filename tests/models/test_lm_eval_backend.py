"""lm-eval's own backends as a `Model`, through its registry."""

import lm_eval.models  # noqa: F401 (lm-eval lists its own backends only in an empty registry)
import pytest
from lm_eval.api.model import LM
from lm_eval.api.registry import register_model

from braintrace_eval.models import Budget, Message, ModelOptions, Request, open_model
from braintrace_eval.models.dispatch import Dispatcher
from braintrace_eval.settings import Settings
from braintrace_eval.threads import Workers
from tests.support.chat_server import completion, prompt_of
from tests.support.data import closed


@register_model("local-for-tests")
class Local(LM):
    """Takes its requests as hf-multimodal does, and fails on the word "crash"."""

    MULTIMODAL, max_images, batches = True, 2, []
    loglikelihood = loglikelihood_rolling = None

    def __init__(self, pretrained, batch_size=1):
        super().__init__()

    def apply_chat_template(self, chat):
        return "|".join(message["content"] for message in chat)

    def generate_until(self, requests, disable_tqdm):
        self.batches.append([request.args for request in requests])
        if any("crash" in request.args[0] for request in requests):
            raise MemoryError("out of memory")
        return [""] * len(requests)


def opened(backend="local-for-tests", **options):
    return open_model(ModelOptions(model="m", backend=backend, **options), Settings())


def request(text, images=()):
    return Request(text, (Message("system", "Be brief."), Message("user", text, tuple(images))), 9)


@pytest.mark.parametrize("temperature", [0, 0.5])
def test_a_local_backend_gets_placeholders_pixels_and_the_decoding(world, temperature):
    images = world.fill([closed("x")]).prepare()["x"].images
    ((_, reply),) = opened(temperature=temperature).generate([request("Which?", images)])
    ((context, decoding, more),) = Local.batches[-1]
    assert context == "Be brief.|<image><image>Which?" and len(more["visual"]) == 2
    assert decoding == {
        "until": [],
        "do_sample": bool(temperature),
        "temperature": temperature,
        "max_gen_toks": 9,
    }
    assert (reply.text, reply.parameters) == ("", decoding)


def test_a_crash_leaves_its_own_batch_pending():
    model = opened(model_args="batch_size=2")
    results = model.generate([request("a"), request("crash")]) + model.generate([request("b")])
    assert [getattr(result, "kind", "reply") for _, result in results] == [
        "outage",
        "outage",
        "reply",
    ]


def test_too_many_images_are_refused_beforehand():
    assert opened().cannot_take(2) is None and "max_images=3" in opened().cannot_take(3)


def test_an_api_backends_empty_reply_is_pending(server):
    server.respond = lambda _: completion(None)
    model = opened("local-chat-completions", model_args=f"base_url={server.url}/chat/completions")
    ((_, result),) = model.generate([request("Which?")])
    assert result.reason == "the backend gave no text"
    assert server.requests[0]["model"] == "m" and prompt_of(server.requests[0]) == "Which?"


def test_an_automatic_batch_is_bounded_and_a_text_backend_takes_no_image(monkeypatch):
    assert (opened().batch_size, opened(model_args="batch_size=auto").batch_size) == (1, 64)
    monkeypatch.delattr(Local, "MULTIMODAL")
    assert "takes no images" in opened().cannot_take(1) and not opened().cannot_take(0)


def test_a_batch_holds_requests_with_equally_many_images(world):
    images = world.fill([closed("x")]).prepare()["x"].images
    requests = [request(str(n), images[: n % 3]) for n in range(8)]
    Local.batches.clear()
    model = opened(model_args="batch_size=2")
    dispatcher = Dispatcher("model", lambda: model, Workers(), Budget())
    dispatcher.waiting.extend(requests)
    dispatcher.run(lambda responses: list(dispatcher.accept(responses)))
    assert sorted(map(len, Local.batches)) == [1, 1, 2, 2, 2]
    assert all(len({args[0].count("<image>") for args in batch}) == 1 for batch in Local.batches)


def test_request_fields_are_added_to_the_decoding():
    list(opened(request={"top_p": 0.5}).generate([request("a")]))
    assert Local.batches[-1][0][1]["top_p"] == 0.5
