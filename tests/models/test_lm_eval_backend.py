"""lm-eval's own backends as a `Model`, through its registry."""

from argparse import Namespace

import lm_eval.models  # noqa: F401 (lm-eval lists its own backends only in an empty registry)
import pytest
from lm_eval.api.model import LM
from lm_eval.api.registry import register_model

from braintrace_eval.concurrency.threads import Workers
from braintrace_eval.config.settings import Settings
from braintrace_eval.core.errors import InputError
from braintrace_eval.models import Budget, Message, ModelOptions, Request, open_model
from braintrace_eval.models.dispatch import Dispatcher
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


class Processor:
    def __init__(self, can_think):
        self.can_think = can_think

    def apply_chat_template(self, chat, add_generation_prompt=True, enable_thinking=True):
        return f"<bos>{chat[-1]['content']}" + "<think>" * (self.can_think and enable_thinking)


class Engine:
    """As vLLM's `LLM`: it adds a BOS token, and refuses a whole call for one long prompt."""

    def __init__(self):
        self.prompts = []

    def generate(self, prompts, tokenization_kwargs=None):
        if any("long" in prompt for prompt in prompts):
            raise ValueError(
                "The decoder prompt (length 9000) is longer than the maximum model length of 8192. "
                "Make sure that `max_model_len` is no smaller."
            )
        adds = (tokenization_kwargs or {}).get("add_special_tokens", True)
        self.prompts += ["<bos>" * adds + prompt for prompt in prompts]
        return [Namespace(outputs=[Namespace(text="A", finish_reason="stop")]) for _ in prompts]


@register_model("vllm-for-tests")
class VLLM(Local):
    """Takes its requests as vllm-vlm does."""

    chat_applied = True

    def __init__(self, pretrained, batch_size, enable_thinking=None, can_think=True):
        super().__init__(pretrained)
        self.model, self.processor = Engine(), Processor(can_think)
        self.enable_thinking = enable_thinking

    def apply_chat_template(self, chat):
        return self.processor.apply_chat_template(chat)

    def _multimodal_model_generate(self, prompts):
        return self.model.generate(prompts)

    def generate_until(self, requests, disable_tqdm):
        made = self._multimodal_model_generate([request.args[0] for request in requests])
        return [each.outputs[0].text for each in made]


def test_on_vllm_a_long_prompt_fails_alone_and_the_others_get_one_bos_token():
    model, words = opened("vllm-for-tests"), ["a", "b", "long", "c", "d"]
    results = [result for _, result in model.generate(list(map(request, words)))]
    assert [getattr(result, "text", None) for result in results] == ["A", "A", None, "A", "A"]
    assert results[2].kind == "limit" and "max_model_len=N" in results[2].reason
    assert model._backend.model.prompts == [f"<bos>{word}<think>" for word in "abcd"]


def test_enable_thinking_takes_effect_or_is_refused():
    model = opened("vllm-for-tests", model_args="enable_thinking=False")
    model.generate([request("a")])
    assert model._backend.model.prompts == ["<bos>a"]
    with pytest.raises(InputError, match="has no enable_thinking"):
        opened("vllm-for-tests", model_args="enable_thinking=False,can_think=False")
