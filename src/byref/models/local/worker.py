"""The engine's own process: `prepare` downloads and quantises a model, and `serve` generates text.

Requests arrive on stdin and answers leave on stdout, one JSON object a line. stderr is for the user.
"""

import json
import os
import shutil
import signal
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from byref.errors import ByrefError, ContextOverflowError, ProviderError, RequestError, UsageError
from byref.models.local.grammar import END_MARK, END_RULE
from byref.models.local.template import ChatTemplate
from byref.models.local.weights import QUANTISATION, download, source_of

Answer = dict[str, Any]


def prepare(name: str, folder: Path) -> None:
    from filelock import FileLock

    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if folder.exists():  # another process was faster
            return
        source = download(source_of(name))
        if not any(source.glob("model*.safetensors")):
            raise UsageError(f"{name} has no model*.safetensors weights, and no other format can be loaded.")
        draft = Path(f"{folder}.partial")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        ChatTemplate.read(source, name).write(draft)
        print(f"Quantising {name} into {folder}. This happens once.", file=sys.stderr, flush=True)
        # The default for a CPU, F32, would take half as much memory again.
        _load(name, source, {"write_uqff": str(draft / "weights.uqff")}, "BF16", in_situ_quant=QUANTISATION)
        # Prompts arrive rendered, so that a reply can be continued from any point.
        (draft / "verbatim.jinja").write_text("{{ messages[0]['content'] }}")
        for file in draft.iterdir():
            with file.open("r+b") as handle:
                os.fsync(handle.fileno())
        draft.rename(folder)


def _load(name: str, folder: Path, weights: dict[str, Any], precision: str, **options: Any) -> Any:
    from mistralrs import ModelDType, Runner, Which

    which: Any = Which.Plain(model_id=str(folder), dtype=getattr(ModelDType, precision), **weights)
    try:
        return Runner(which, max_seqs=1, token_source="none", **options)
    except Exception as error:
        raise UsageError(f"The engine cannot load {name} from {folder}: {error}") from None


def serve(name: str, folder: Path, requests: SimpleQueue[Answer]) -> Iterator[Answer]:
    from mistralrs import ChatCompletionRequest

    shards = sorted(file.name for file in folder.glob("*.uqff"))
    runner = _load(name, folder, {"from_uqff": shards}, "F32", jinja_explicit=str(folder / "verbatim.jinja"))
    context = runner.max_sequence_length()
    yield {}
    while request := requests.get():
        prompt = request.pop("prompt")
        # No tokenizer averages 50 characters a token, and counting millions of them is slow.
        size = len(runner.tokenize_text(prompt[: context * 50], True, None))
        if size >= context or len(prompt) > context * 50:
            problem = f"The prompt has at least {size:,} tokens, and {name} holds {context:,}."
            yield _failure(ContextOverflowError(f"{problem} Shorten it, or offer fewer tools."))
            continue
        request["max_tokens"] = min(request["max_tokens"], context - size)
        try:
            job = ChatCompletionRequest(messages=prompt, model="default", stream=True, **request)
            yield from _read(
                runner.send_chat_completion_request(job), size, marked=END_RULE in request.get("grammar", "")
            )
        except (ValueError, TypeError, OverflowError) as error:
            yield _failure(RequestError(f"The local engine refused the request: {error}"))


def _read(chunks: Iterator[Any], size: int, *, marked: bool) -> Iterator[Answer]:
    for count, chunk in enumerate(chunks, 1):
        choice = chunk.choices[0]
        text = choice.delta.content or ""
        if abandon := marked and END_MARK in text:
            text = text.partition(END_MARK)[0]
        if text:
            yield {"text": text}
        if abandon or choice.finish_reason:
            output = chunk.usage.completion_tokens if chunk.usage else count
            cut_off = choice.finish_reason == "length" and not abandon
            yield {"cut_off": cut_off, "input": size, "output": output, "cached": bool(choice.finish_reason)}
            return
    raise ValueError("it stopped without a reason")


def _failure(error: ByrefError) -> Answer:
    return {"error": type(error).__name__, "message": str(error)}


def _listen(requests: SimpleQueue[Answer]) -> None:
    for line in sys.stdin.buffer:
        requests.put(json.loads(line))
    os._exit(0)  # the parent is gone


def main(job: str, name: str, folder: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C ends
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # the engine logs to stdout

    def send(answer: Answer) -> None:
        print(json.dumps(answer), file=answers, flush=True)

    requests: SimpleQueue[Answer] = SimpleQueue()
    threading.Thread(target=_listen, args=(requests,), daemon=True).start()
    try:
        if job == "prepare":
            prepare(name, Path(folder))
            send({})
        else:
            for answer in serve(name, Path(folder), requests):
                send(answer)
    except ByrefError as error:
        send(_failure(error))
    except BrokenPipeError:
        pass
    except OSError as error:
        send(_failure(ProviderError(f"Cannot set up {name} in {folder}: {error}")))
    os._exit(0)  # a normal exit would wait for the thread that reads stdin


if __name__ == "__main__":
    main(*sys.argv[1:])
