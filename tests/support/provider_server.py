"""OpenAI's and Anthropic's APIs, with batches, on 127.0.0.1, held to their clients' types."""

import email
import json
import re
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import count
from urllib.parse import parse_qs, urlsplit

from anthropic.types import Message
from anthropic.types.message_create_params import MessageCreateParamsNonStreaming
from anthropic.types.messages import MessageBatch, MessageBatchIndividualResponse
from openai.types import Batch, FileObject

from tests.support import responses_api
from tests.support.chat_server import ChatServer, Handler, completion, images_of, prompt_of

EXPIRED = object()  # as a reply: the line never runs
_ERROR_TYPES = {400: "invalid_request_error", 404: "not_found_error", 402: "billing_error"}
_STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "content_filter": "refusal"}


def as_chat(body):
    """A request to Anthropic in OpenAI's form, for which the other helpers are made."""
    fields = {*MessageCreateParamsNonStreaming.__annotations__, "temperature", "top_k"}
    assert body.keys() <= fields and all(m["role"] != "system" for m in body["messages"])

    def part(block):
        if block["type"] != "image":
            return block
        url = f"data:{block['source']['media_type']};base64,{block['source']['data']}"
        return block | {"type": "image_url", "image_url": {"url": url}}

    turns = [turn | {"content": list(map(part, turn["content"]))} for turn in body["messages"]]
    return body | {"messages": turns}


def as_message(status, reply):
    if status != 200:
        error = {
            "type": _ERROR_TYPES.get(status, "api_error"),
            "message": reply["error"]["message"],
        }
        return {"type": "error", "error": error}
    (choice,), usage = reply["choices"], reply["usage"]
    thinking = {"type": "thinking", "thinking": "C, perhaps.", "signature": "s"}
    message = {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": reply["model"],
        "content": [thinking, {"type": "text", "text": choice["message"]["content"]}],
        "stop_reason": _STOP_REASONS.get(choice["finish_reason"], choice["finish_reason"]),
        "usage": {
            "input_tokens": usage["prompt_tokens"],
            "output_tokens": usage["completion_tokens"],
        },
    }
    if calls := choice["message"].get("tool_calls"):
        message["stop_reason"] = "tool_use"
        message["content"][1:] = [
            {
                "type": "tool_use",
                "id": call["id"],
                "name": call["function"]["name"],
                "input": json.loads(call["function"]["arguments"]),
            }
            for call in calls
        ]
    message["usage"] |= reply.get("cache", {})
    Message.model_validate(message)
    return message


@dataclass
class Job:
    id: str
    created: int
    lines: dict  # by custom_id: the request, in OpenAI's form
    fields: dict = field(default_factory=dict)
    replies: dict | None = None  # once it has ended
    ending: str = "completed"
    is_deleted: bool = False
    looks: int = 0


class _Handler(Handler):
    def route(self):
        url = urlsplit(self.path)
        content = self.rfile.read(int(self.headers.get("content-length", 0)))
        for (method, pattern), step in self.server.routes.items():
            if method == self.command and (found := re.fullmatch(pattern, url.path)):
                key = self.headers["x-api-key"] or self.headers["authorization"]
                self.server.keys.add(key.removeprefix("Bearer "))
                given = {"POST": [content, self.headers], "GET": [parse_qs(url.query)]}
                try:
                    reply = self.server.before(step) or getattr(self.server, step)(
                        *(found.groups() or given[method])
                    )
                except KeyError:
                    reply = 404, {"error": {"message": "No such object"}}, {}
                return self.send(self.server.after(step) or reply)
        return self.send((404, {"error": {"message": "No such path"}}, {}))

    do_GET = do_POST = do_DELETE = route


class ProviderServer(ChatServer):
    """A job ends at a second look, unless `is_paused`. `before` and `after` see each step."""

    looks_before_ending = 1
    handler = _Handler
    routes = {
        ("POST", "/v1/chat/completions"): "chat",
        ("POST", "/v1/responses"): "response",
        ("POST", "/v1/files"): "upload",
        ("GET", "/v1/files"): "list_files",
        ("GET", r"/v1/files/(.+)/content"): "download",
        ("DELETE", r"/v1/files/(.+)"): "delete_file",
        ("POST", "/v1/batches"): "create",
        ("GET", "/v1/batches"): "list_batches",
        ("GET", r"/v1/batches/(.+)"): "retrieve",
        ("POST", "/v1/messages"): "message",
        ("POST", "/v1/messages/batches"): "create_messages",
        ("GET", "/v1/messages/batches"): "list_messages",
        ("GET", r"/v1/messages/batches/(.+)/results"): "message_results",
        ("GET", r"/v1/messages/batches/(.+)"): "retrieve_messages",
        ("DELETE", r"/v1/messages/batches/(.+)"): "delete_messages",
    }

    def __init__(self, **how):
        super().__init__(**how)
        self.jobs, self.files, self.sizes, self.is_paused = {}, {}, [], False
        self.before = self.after = lambda step: None
        self._numbers = count(1)

    @property
    def batched(self):
        """Every request that was put in a job."""
        return [body for job in self.jobs.values() for body in job.lines.values()]

    @property
    def holds_nothing(self):
        return not self.files and all(job.is_deleted or job.fields for job in self.jobs.values())

    def _reply(self, body):
        """`(status, body)`. Its prompt tokens grow with the images, as a real server's do."""
        own = {name: value for name, value in body.items() if name != "messages"}
        refusal = responses_api.refusal(own) if "input" in body else None
        reply = refusal or self.respond(body)
        if isinstance(reply, str):
            tokens = len(prompt_of(body)) // 4 + 300 * len(images_of(body))
            reply = completion(reply, prompt_tokens=tokens)
        reply = self.named(reply, body)
        if "input" in body:
            reply = responses_api.as_response(reply, body)
        return (
            reply if reply is EXPIRED else reply[:2] if isinstance(reply, tuple) else (200, reply)
        )

    def chat(self, content, _):
        self.requests.append(body := json.loads(content))
        return responses_api.refusal_of_chat(body) or (*self._reply(body), {})

    def response(self, content, _):
        self.requests.append(body := responses_api.as_chat(json.loads(content)))
        return *self._reply(body), {}

    def message(self, content, _):
        self.requests.append(body := as_chat(json.loads(content)))
        status, reply = self._reply(body)
        return status, as_message(status, reply), {}

    def add_job(self, lines, **fields):
        number = next(self._numbers)
        assert all(re.fullmatch(r"[\w-]{1,64}", id_, re.ASCII) for id_, _ in lines)
        assert len(dict(lines)) == len(lines)
        job = self.jobs[f"batch_{number}"] = Job(
            f"batch_{number}", number // 2, dict(lines), fields
        )
        return job

    def _advance(self, job):
        job.looks += 1
        if job.replies is None and not self.is_paused and job.looks > self.looks_before_ending:
            ran = [] if job.ending == "failed" else reversed(job.lines.items())
            job.replies = {id_: self._reply(body) for id_, body in ran}
            if EXPIRED in job.replies.values() and job.ending == "completed":
                job.ending = "expired"
        return job

    def _page(self, query, everything):
        """Two at a time, whatever was asked for, so that a client must turn pages."""
        ids = [each["id"] for each in everything]
        after = query.get("after") or query.get("after_id")
        start = ids.index(after[0]) + 1 if after else 0
        data = everything[start : start + 2]
        last = data[-1]["id"] if data else None
        return {"data": data, "has_more": start + 2 < len(ids), "last_id": last}

    # OpenAI

    def _keep_file(self, name, content):
        described = {
            "id": f"file-{next(self._numbers)}",
            "object": "file",
            "bytes": len(content),
            "created_at": 0,
            "filename": name,
            "purpose": "batch",
            "status": "processed",
        }
        FileObject.model_validate(described)
        self.files[described["id"]] = described, content
        return described

    def upload(self, content, headers):
        form = email.message_from_bytes(
            f"Content-Type: {headers['content-type']}\n\n".encode() + content
        )
        (file,) = (part for part in form.get_payload() if part.get_filename())
        self.sizes.append(len(text := file.get_payload(decode=True)))
        return self._keep_file(file.get_filename(), text)

    def list_files(self, query):
        return self._page(query, [described for described, _ in self.files.values()])

    def download(self, file_id):
        return 200, self.files[file_id][1], {}

    def delete_file(self, file_id):
        del self.files[file_id]
        return {"id": file_id, "object": "file", "deleted": True}

    def create(self, content, _):
        fields = json.loads(content)
        lines = list(map(json.loads, self.files[fields["input_file_id"]][1].splitlines()))
        assert {(line["method"], line["url"]) for line in lines} == {("POST", fields["endpoint"])}
        read = responses_api.as_chat if fields["endpoint"] == "/v1/responses" else dict
        job = self.add_job([(line["custom_id"], read(line["body"])) for line in lines], **fields)
        return self._batch(job) | {"status": "validating"}

    def _write_results(self, job):
        files = {"output_file_id": [], "error_file_id": []}
        for id_, reply in job.replies.items():
            line = {"custom_id": id_, "response": None, "error": None}
            if reply is EXPIRED:
                line["error"] = {"code": f"batch_{job.ending}", "message": "It did not run."}
            else:
                line["response"] = {"status_code": reply[0], "body": reply[1]}
            is_good = reply is not EXPIRED and reply[0] == 200
            files["output_file_id" if is_good else "error_file_id"].append(json.dumps(line) + "\n")
        for name, lines in files.items():
            job.fields[name] = (
                self._keep_file(name, "".join(lines).encode())["id"] if lines else None
            )

    def _batch(self, job):
        if job.replies is not None and "output_file_id" not in job.fields:
            self._write_results(job)
        status = "in_progress" if job.replies is None else job.ending
        batch = {"id": job.id, "object": "batch", "created_at": job.created, "status": status}
        Batch.model_validate(batch | job.fields)
        return batch | job.fields

    def list_batches(self, query):
        return self._page(query, [self._batch(job) for job in reversed(self.jobs.values())])

    def retrieve(self, job_id):
        return self._batch(self._advance(self.jobs[job_id]))

    # Anthropic

    def _message_batch(self, job):
        if job.is_deleted:
            raise KeyError(job.id)
        has_ended, made = (
            job.replies is not None,
            datetime.fromtimestamp(job.created, UTC).isoformat(),
        )
        counts = dict.fromkeys(["processing", "succeeded", "errored", "canceled", "expired"], 0)
        for line in self._result_lines(job) if has_ended else ():
            counts[line["result"]["type"]] += 1
        batch = {
            "id": job.id,
            "type": "message_batch",
            "created_at": made,
            "expires_at": made,
            "processing_status": "ended" if has_ended else "in_progress",
            "request_counts": counts | {"processing": 0 if has_ended else len(job.lines)},
            "results_url": f"{self.url}/messages/batches/{job.id}/results" if has_ended else None,
        }
        MessageBatch.model_validate(batch)
        return batch

    def _result_lines(self, job):
        for id_, reply in job.replies.items():
            if reply is EXPIRED:
                result = {"type": "canceled" if job.ending == "cancelled" else "expired"}
            elif reply[0] == 200:
                result = {"type": "succeeded", "message": as_message(*reply)}
            else:
                result = {"type": "errored", "error": as_message(*reply)}
            MessageBatchIndividualResponse.model_validate({"custom_id": id_, "result": result})
            yield {"custom_id": id_, "result": result}

    def create_messages(self, content, headers):
        assert headers["content-type"] == "application/json"
        self.sizes.append(len(content))
        lines = [(x["custom_id"], as_chat(x["params"])) for x in json.loads(content)["requests"]]
        return self._message_batch(self.add_job(lines))

    def list_messages(self, query):
        kept = [job for job in reversed(self.jobs.values()) if not job.is_deleted]
        return self._page(query, list(map(self._message_batch, kept)))

    def retrieve_messages(self, job_id):
        return self._message_batch(self._advance(self.jobs[job_id]))

    def message_results(self, job_id):
        lines = "".join(json.dumps(line) + "\n" for line in self._result_lines(self.jobs[job_id]))
        return 200, lines.encode(), {"content-type": "application/binary"}

    def delete_messages(self, job_id):
        assert self._message_batch(self.jobs[job_id])["processing_status"] == "ended"
        self.jobs[job_id].is_deleted = True
        return {"id": job_id, "type": "message_batch_deleted"}

    def end_jobs(self):
        self.is_paused = False
        for job in list(self.jobs.values()):
            job.looks = self.looks_before_ending
            self._advance(job)
