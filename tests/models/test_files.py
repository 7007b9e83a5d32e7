"""Files in messages and in tools' results, from a `File` to the wire and to all that stores a chat."""

import json
import logging
import random
from base64 import b64encode
from pathlib import Path

import pytest

from byref import Bedrock, Chat, File, Model, ToolResponse, UsageError, Vertex, Workspace, run_chat
from byref.sources.mcp.content import to_blocks
from support.city import PNG
from support.cli import byref
from support.endpoint import stored_runs
from support.server import Raw, call
from support.vendors import check_request

PDF = b"%PDF-1.4\n<< /Type /Pages >>\n" + b"<< /Type /Page >>\n" * 3 + b"\xe2\xe3"
WAV = b"RIFF\x24\0\0\0WAVEfmt \x10\0\0\0"
FLAC = b"fLaC\0\0\0\x22"
TEXT = "item,price\ntea,3.50"

FILES = {
    "text": File(TEXT.encode(), name="prices.csv"),
    "image": File(PNG),
    "pdf": File(PDF, name="report.pdf"),
    "wav": File(WAV),
    "flac": File(FLAC),
    "text url": File("https://files.example/prices.csv"),
    "image url": File("https://files.example/chart.png?size=2"),
    "pdf url": File("https://files.example/1234.5678", media_type="application/pdf"),
    "audio url": File("https://files.example/talk.mp3"),
    "gs url": File("gs://bucket/report.pdf"),
}
TAKEN = {
    "openai-chat": {"text", "image", "pdf", "wav", "image url"},
    "openai-responses": {"text", "image", "pdf", "text url", "image url", "pdf url"},
    "anthropic": {"text", "image", "pdf", "image url", "pdf url"},
    "gemini": set(FILES),
}


def base64(data):
    return b64encode(data).decode()


def holds(body, file):
    payload = file.url or (json.dumps(TEXT)[1:-1] if file is FILES["text"] else base64(file.data))
    return payload in json.dumps(body)


def returning(value):
    def fetch():
        return value

    return fetch


@pytest.mark.parametrize("kind", FILES)
def test_a_file_in_a_message_is_sent_or_refused_at_once(server, protocol, kind):
    chat, file = Chat(server.model(protocol=protocol)), FILES[kind]
    server.turns.append("Done.")
    if kind in TAKEN[protocol]:
        chat([file, "Read it."])
    else:
        with pytest.raises(UsageError, match=f"{file.name} cannot be sent: .*(takes|fetches) (no|only)"):
            chat([file, "Read it."])
        assert not server.requests and chat("Never mind.").text == "Done."
    check_request(protocol, server.requests[0])
    assert holds(server.requests[0], file) == (kind in TAKEN[protocol])


@pytest.mark.parametrize("kind", FILES)
def test_a_file_in_a_result_is_sent_or_explained(server, protocol, kind, caplog):
    server.turns += [call("fetch"), "Done."]
    chat = Chat(server.model(protocol=protocol), tools=[returning(FILES[kind])], tc_refs=True)
    assert chat("Go.").text == "Done."
    body, is_taken = server.requests[1], kind in TAKEN[protocol]
    check_request(protocol, body)
    assert holds(body, FILES[kind]) == is_taken
    assert ("cannot be shown" in json.dumps(body)) == ("was not sent" in caplog.text) == (not is_taken)


def test_a_pdf_has_each_protocols_own_block(server, protocol):
    server.turns.append("Done.")
    server.model(protocol=protocol)(FILES["pdf"])
    data = base64(PDF)
    named = {"filename": "report.pdf", "file_data": f"data:application/pdf;base64,{data}"}
    source = {"type": "base64", "media_type": "application/pdf", "data": data}
    block = {
        "openai-chat": {"type": "file", "file": named},
        "openai-responses": {"type": "input_file", **named},
        "anthropic": {"type": "document", "source": source, "title": "report.pdf"},
        "gemini": {"inlineData": {"mimeType": "application/pdf", "data": data}},
    }[protocol]
    assert json.dumps([block]) in json.dumps(server.requests[0])


@pytest.mark.parametrize("provider", [Bedrock(), Vertex(project="shop"), "ollama"], ids=repr)
def test_some_providers_fetch_nothing(server, provider):
    model = server.model("claude-sonnet-5-6", provider=provider)
    with pytest.raises(UsageError, match="fetches no images from a URL"):
        model(FILES["image url"])
    assert not server.requests


def test_byref_does_not_fetch_a_url(server):
    server.turns.append("Done.")
    server.model(protocol="anthropic")(File(f"{server.url}/report.pdf"))
    assert server.connections == len(server.paths) == 1


def test_a_workspace_gives_files_in_the_shape_of_the_response():
    space = Workspace([returning(ToolResponse([FILES["pdf"], FILES["text"], FILES["wav"]]))])
    use = {"type": "tool_use", "id": "call_1", "name": "fetch", "input": {}}
    messages = space.run({"role": "assistant", "content": [use]})
    check_request("anthropic", {"model": "m", "max_tokens": 1, "messages": messages})
    assert holds(messages, FILES["pdf"]) and holds(messages, FILES["text"]) and "no audio" in str(messages)


def test_mcp_has_a_block_for_each_kind():
    pdf, text, wav, link = to_blocks([FILES[kind].to_block() for kind in ("pdf", "text", "wav", "pdf url")])
    assert (pdf.resource.blob, text.resource.text, wav.data) == (base64(PDF), TEXT, base64(WAV))
    assert link.uri == FILES["pdf url"].url


def test_a_block_for_one_provider_still_goes_there(server):
    server.turns.append("Done.")
    content = [{"type": "file", "file": {"file_id": "file-1"}}]
    server.model()([{"role": "user", "content": content}])
    assert server.requests[0]["messages"][0]["content"] == content


def test_a_chat_goes_on_when_the_provider_refuses_a_results_file(server, protocol):
    server.turns += [
        call("fetch"),
        Raw({"error": {"message": "The PDF specified was not valid."}}, 400),
        "Oh.",
    ]
    assert Chat(server.model(protocol=protocol), tools=[returning(FILES["pdf"])])("Go.").text == "Oh."
    assert not holds(server.requests[2], FILES["pdf"]) and "refused it" in str(server.requests[2])


def test_a_long_text_in_a_result_is_cut(server):
    server.turns += [call("fetch"), "Done."]
    Chat(server.model(), tools=[returning(File(b"x" * 900_000))])("Go.")
    shown = server.requests[1]["messages"][-1]["content"]
    assert len(shown) < 401_000 and "of 900,000 characters" in shown


@pytest.mark.parametrize(
    ("name", "data", "words"),
    [
        ("reprot.pdf", None, "does not exist"),
        ("report.pdf", b"", "report.pdf is empty"),
        ("notes.txt", b"\xef\xbb\xbf\r\n", "notes.txt is empty"),
        ("report.pdf", 20_000_001, "20,000,001 bytes, and the limit is 20,000,000"),
        ("report.pdf", b"<html>Please log in", "is not application/pdf: it starts with b'<html>"),
        ("report.docx", b"PK\3\4\0\0", "is no PDF, text, audio"),
        ("notes.txt", "Grüße".encode("utf-16"), "save it as UTF-8"),
        ("notes.txt", "Grüße".encode("cp1252"), "save it as UTF-8"),
    ],
)
def test_a_bad_file_is_named_and_the_chat_goes_on(server, tmp_path, name, data, words):
    if data is not None:
        (tmp_path / name).write_bytes(data := bytes(data))
        with pytest.raises(UsageError, match=words):
            File(data, name=name)

    def fetch():
        return File(tmp_path / name)

    server.turns += [call("fetch"), "Oh."]
    assert Chat(server.model(), tools=[fetch])("Go.").text == "Oh."
    assert words in server.requests[1]["messages"][-1]["content"]


def test_a_file_as_people_save_it(server):
    assert File(PNG, name="chart.JPG").media_type == "image/png"
    assert File(b"\xef\xbb\xbf\r\n" + PDF).media_type == "application/pdf"
    assert File(" HTTPS://files.example/My%20Report.PDF#page=2\n").name == "My Report.PDF"
    server.turns += ["Done."] * 2
    for data in TEXT.encode(), TEXT.replace("\n", "\r\n").encode("utf-8-sig"):
        server.model()(File(data, name="prices.csv"))
    assert server.requests[0] == server.requests[1]


def test_any_bytes_make_a_file_or_a_usage_error():
    chance = random.Random(1)
    for _ in range(500):
        start = chance.choice([b"", PDF, WAV, PNG, b"ID3", b"\xff"])
        data = start[: chance.randrange(14)] + chance.randbytes(chance.randrange(6))
        try:
            file = File(data, name=chance.choice(["a", "a.pdf", "a.mp3", "a.txt", "a.png"]))
        except UsageError as error:
            assert str(error).startswith("a")
        else:
            assert base64(data) in str(file.to_block())


@pytest.fixture
def private(tmp_path, monkeypatch):
    """A file that nobody has attached."""
    monkeypatch.chdir(tmp_path)
    (path := tmp_path / "private.txt").write_text("my diary")
    return path


def test_a_string_is_never_a_path(private):
    for source in str(private), private.name, private.as_uri(), "https://", "data:text/plain,hi":
        with pytest.raises(UsageError, match=r"File\(Path"):
            File(source)
    with pytest.raises(UsageError, match=r"File\(Path"):
        ToolResponse([private])
    with pytest.raises(UsageError, match="A part of a message"):
        ToolResponse([{"type": "file", "file": {"file_url": private.as_uri(), "media_type": "text/plain"}}])


def test_paths_bytes_and_urls_from_a_tool_stay_plain_data(server, private):
    url = FILES["pdf url"].url
    for value, shown in (
        (private, "private.txt"),
        (url, url),
        (PDF, "bytes"),
        ([FILES["pdf"].to_block()], "[{"),
    ):
        server.turns += [call("fetch"), "Done."]
        Chat(server.model(), tools=[returning(value)])("Go.")
        last = server.requests[-1]["messages"][-1]
        assert last["role"] == "tool" and shown in last["content"] and "diary" not in last["content"]


def test_a_model_cannot_make_a_file(server, private):
    got = []

    def upload(file: File):
        got.append(file)

    tries = [str(private), {"source": str(private)}, "$`r1`"]
    server.turns += [[call("fetch"), *(call("upload", file=each) for each in tries)], "Done."]
    Chat(server.model(), tools=[returning(private), upload])("Go.")
    assert not got and "diary" not in str(server.requests)


@pytest.mark.parametrize("through", ["state", "chat file"])
def test_files_outlive_their_paths_and_go_by_reference(server, tmp_path, through):
    got = []

    def upload(file: File):
        got.append(file)

    (path := tmp_path / "report.pdf").write_bytes(PDF)
    model, tools = server.model(protocol="gemini"), [returning(FILES["wav"]), upload]
    server.turns += [call("fetch"), "One.", call("upload", file="$`r1`"), "Two."]
    chat = Chat(model, tools=tools)
    chat([File(path), FILES["text"], FILES["pdf url"], "Read them."])
    path.unlink()
    if through == "state":
        restored = Chat(model, tools=tools, state=json.loads(json.dumps(chat.state())))
    else:
        chat.save(tmp_path / "saved.chat")
        assert base64(PDF) not in (tmp_path / "saved.chat").read_text()
        restored = Chat.load(tmp_path / "saved.chat", model=model, tools=tools)
    assert restored.hist == chat.hist
    restored("Upload it.")
    assert got == [FILES["wav"]]
    assert all(holds(server.requests[-1], FILES[kind]) for kind in ("pdf", "text", "wav", "pdf url"))


def test_a_record_describes_files(server, caplog):
    caplog.set_level(logging.WARNING)
    large = File(PDF + random.Random(1).randbytes(300_000), name="large.pdf")
    signed = File("https://files.example/signed.pdf?sig=abcdef")

    def upload(file: File):
        return "stored"

    def with_more(request, next):
        return next(
            request.replace(messages=[*request.messages, {"role": "user", "content": [large.to_block()]}])
        )

    server.turns += [[call("fetch"), call("upload", file="$`r1`")], "Done."]
    model = server.model(protocol="anthropic")
    chat = Chat(model, tools=[returning(large), upload], record=True, around_request=with_more)
    chat([large, FILES["text"], signed, "Read them."])
    (run,) = stored_runs()
    recorded = json.dumps([run.record, run.steps, run.tool_calls])
    assert len(recorded) < 30_000 and not caplog.text
    assert (
        not holds(recorded, FILES["text"])
        and base64(TEXT.encode()) not in recorded
        and "abcdef" not in recorded
    )
    line = f"[File large.pdf: application/pdf, {len(large.data):,} bytes, digest "
    assert line in run.record["prompt"]["user_prompt"] and line in run.tool_calls[0]["result"]


@pytest.mark.parametrize(
    ("file", "tokens"),
    [(File(PDF), 6_000), (File(b"word " * 7_000), 10_000), (File(WAV + bytes(2_000_000)), 4_000)],
)
def test_files_count_towards_a_budget(server, file, tokens):
    server.turns.append("Done.")
    chat = Chat(server.model())
    assert chat(file, token_budget=tokens).finish_reason == "budget" and not server.requests
    assert chat(file, token_budget=tokens + 100).text == "Done."


def test_the_command_line_attaches_files(server, private):
    Path("report.pdf").write_bytes(PDF)
    server.turns.append("Fine.")
    attached = ["--attach", "report.pdf", "-a", FILES["image url"].url]
    assert byref("ask", "Well?", *attached, "--save", "a.chat", server=server).stdout == "Fine.\n"
    assert holds(server.requests[0], FILES["pdf"]) and holds(server.requests[0], FILES["image url"])
    assert holds(Chat.load("a.chat", model=Model("m")).hist, FILES["pdf"])
    refused = byref("ask", "Well?", "--attach", "reprot.pdf", server=server)
    assert refused.returncode == 2 and "Did you mean report.pdf?" in refused.stderr


def test_a_chat_file_mentions_a_pdf(server, private):
    Path("report.pdf").write_bytes(PDF)
    Path("a.chat").write_text("user:\nRead @report.pdf\n")
    server.turns.append("Fine.")
    run_chat(Path("a.chat"), model=server.model())
    assert holds(server.requests[0], FILES["pdf"])
