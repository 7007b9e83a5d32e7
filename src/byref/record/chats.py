"""Records a chat from its events. Each turn is a run, unless it is inside one that the user opened."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from byref import events
from byref.files import without_files
from byref.messages import Content, Message, added_as, text_of
from byref.record import wire
from byref.record.api import RecordedCall, RecordedRun, RecordedStep, enclosing_call, new_id
from byref.record.bookmark import Bookmark
from byref.record.inputs import MAX_INPUTS, describe_input
from byref.record.memory import CallLocation, ChatMemory, with_files_described
from byref.record.outbox import warn_once
from byref.record.requests import settings_of
from byref.record.scope import active_run
from byref.record.values import excerpt
from byref.record.wire import Record, format_time
from byref.record.writer import RecordWriter

UNFINISHED = ("max_steps", "budget", "length", "refusal", "paused")
CORRECTABLE_RUNS = 50  # of the user's own runs that a chat took part in, the newest can still be corrected

_CallEvent = events.ApprovalNeeded | events.CallStarted | events.CallFinished


def last_user_message(hist: list[Message]) -> Message | None:
    """The message that a resumed turn goes on with. Those that byref has added do not count."""
    return next((m for m in reversed(hist) if m["role"] == "user" and not added_as(m)), None)


def _images(content: Content) -> list[str] | None:
    blocks = content if isinstance(content, list) else ()
    return [block["image_url"]["url"] for block in blocks if block.get("type") == "image_url"] or None


class never_raising:
    """A fault in recording must not fail the chat. This is a class because it is entered for each event."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> bool:
        if kind is None or not issubclass(kind, Exception):
            return False
        warn_once("chat", "a part of a chat could not be recorded.", with_traceback=True)
        return True


class TurnRecorder:
    """Turns one turn's events into records of `run`."""

    def __init__(
        self, run: RecordedRun, chat: ChatMemory, hist: list[Message], own_system: str | None, owns_run: bool
    ) -> None:
        self._own_system = own_system
        self.run = run
        self._chat = chat
        self._hist = hist
        self._system: list[Message] = []
        self._owns_run = owns_run
        self.step: RecordedStep | None = None
        self._calls: dict[str, RecordedCall] = {}  # those that have no result yet
        self._finished_last: RecordedCall | None = None
        self._sources: dict[str, dict[str, events.Source]] = {}  # by call id, and by reference
        self._began = time.time()

    def observe(self, event: events.Event) -> None:
        with never_raising():
            match event:
                case events.TurnStarted():
                    self._start_turn(event)
                case events.RequestStarted():
                    self._start_step(event)
                case events.ReplyFinished():
                    self._finish_step(event)
                case events.ApprovalNeeded():
                    self._call(event).fields["failure"] = "held"
                    self._note_inputs(event)
                    self._chat.held.add(event.id)
                case events.CallStarted():
                    self._start_call(event)
                case events.CallFinished():
                    self._finish_call(event)
                case events.TurnFinished():
                    self._finish_turn(event)

    def _start_turn(self, event: events.TurnStarted) -> None:
        self._system = [{"role": "system", "content": event.system}] if event.system else []
        self._chat.resume(self._system, self._hist)
        if "prompt" not in self.run.fields:
            prompt = event.prompt
            if prompt is None:
                self.run.fields["continues"] = True
                prompt = (last_user_message(self._hist) or {}).get("content")
            self.run.prompt(text_of(without_files(prompt)), self._own_system or None)
        for started in event.resumed:
            self._start_call(started)

    def _start_step(self, event: events.RequestStarted) -> None:
        if self.step is not None and not self.step.has_ended:
            self.step.error("The request was given up, and made again.")
        chat, request = self._chat, event.request
        step = self.step = RecordedStep(self.run.run_id, None, self.run.outbox, self.run.writer)
        link = step.run_id, step.step_id
        history = step.fields["history"] = chat.advance(self._system, self._hist, link)
        step.fields |= chat.sent.fields(request.messages, chat.messages, history.get("keep", 0))
        step.fields |= chat.describe_tools(request.tools, link, request.references is not None) | {
            "start_time": format_time(event.at),
            "settings": settings_of(request),
            "provider": request.model.destination.provider or request.model.destination.server,
            "compacted": request.compacted or None,
        }
        # Compaction may have cut the last message to a stub, in which a secret can no longer be recognised.
        messages = self._hist if request.compacted else request.messages
        last = chat.pages.message(messages[-1]).get("content") if messages else None
        step.prompt(excerpt(text_of(last))).model(event.model)
        self._step_started_at = event.at
        self.run.fields["references"] = request.references is not None
        step.announce()

    def _finish_step(self, event: events.ReplyFinished) -> None:
        if (step := self.step) is None:
            return
        reply, usage = event.reply, event.reply.usage
        for call in reply.tool_calls:  # first, since the step's own record may repeat their secrets
            self.run.writer.learn_from_value(call.arguments)
        step.response(reply.text).model(used=reply.model or None).finish_reason(reply.finish_reason)
        step.tokens(
            max(usage.input_tokens - usage.cached_tokens, 0), usage.cached_tokens, usage.output_tokens
        )
        locations = [self._locate_new_call(call.id, step.step_id) for call in reply.tool_calls]
        step.fields |= {
            "cache_write_tokens": usage.cache_write_tokens or None,
            "reasoning_tokens": usage.reasoning_tokens or None,
            "real_total_cost": reply.billed,
            "reasoning": reply.reasoning or None,
            "tool_call_ids": [location.tool_call_id for location in locations] or None,
        }
        if event.first_token_at is not None:
            step.fields["ttft_ms"] = round((event.first_token_at - self._step_started_at) * 1000, 1)
        step.finish(event.at)

    def _locate_new_call(self, call_id: str, step_id: str | None) -> CallLocation:
        """Choose the id of a call's record: the model's id, unless another chat of the run has used that."""
        taken = self.run.call_ids
        own_id = call_id if call_id not in taken and len(call_id) < 900 else new_id()
        taken.add(own_id)
        location = self._chat.calls[call_id] = CallLocation(self.run.run_id, own_id, step_id)
        return location

    def _locate_in_this_run(self, call_id: str) -> CallLocation:
        location = self._chat.calls.get(call_id)
        if location is None or location.run_id != self.run.run_id:  # it was held, and is resumed
            location = self._locate_new_call(call_id, None)
        return location

    def _call(self, event: _CallEvent) -> RecordedCall:
        if (record := self._calls.get(event.id)) is None:
            # A child call lies where its parent does, and its id is the parent's with its own number.
            location = self._locate_in_this_run(event.parent_id or event.id)
            own_id = location.tool_call_id + event.id.removeprefix(event.parent_id or event.id)
            record = self._calls[event.id] = RecordedCall(
                location.run_id, own_id, event.name, self.run.outbox, self.run.writer
            )
            arguments = self._chat.pages.arguments(event)
            record.args(arguments).fields |= {
                "step_id": location.step_id,
                "parent_call_id": event.parent_id and location.tool_call_id,
                "ref": event.ref,
                "args_masked": arguments != event.call.arguments or None,
                "model_call_id": None if event.id == own_id else event.id,
            }
        if event.sources:
            self._sources[event.id] = {source.reference: source for source in event.sources}
            record.fields["sources"] = [self._source(source) for source in event.sources]
        return record

    def _note_inputs(self, event: _CallEvent) -> None:
        """A child call's references were written in its parent's arguments, so they are noted there, once."""
        owner = event.parent_id or event.id
        if not event.inputs or (record := self._calls.get(owner)) is None:
            return
        noted = {each["reference"]: each for each in record.fields.get("inputs", ()) if event.parent_id}
        sources = self._sources.get(owner, {})
        for reference, value in event.inputs.items():
            if reference not in sources or reference in noted or len(noted) == MAX_INPUTS:
                continue
            if described := describe_input(sources[reference], value, self._chat.pages, self.run.writer):
                noted[reference] = described
        if noted:
            record.fields["inputs"] = list(noted.values())

    def record_of(self, call_id: str) -> RecordedCall | None:
        """The record of a call that is open, or else of the one whose result was the last event."""
        return self._calls.get(call_id) or self._finished_last

    def running_call_id(self) -> str | None:
        call_id = events.current_call.get()
        if record := self._calls.get(call_id or ""):
            return record.tool_call_id
        location = self._chat.calls.get(call_id or "")
        return location.tool_call_id if location and location.run_id == self.run.run_id else call_id

    def _start_call(self, event: events.CallStarted) -> None:
        record = self._call(event)
        record.fields |= {"start_time": format_time(event.at), "failure": None, "items": event.items}
        self._note_inputs(event)
        record.announce()

    def _finish_call(self, event: events.CallFinished) -> None:
        record = self._call(event)
        text = self._chat.pages.result(event.id, event.ref, event.text, event.is_error)
        if text != event.text and isinstance(event.value, str):  # A tool or the model may repeat it.
            self.run.writer.learn_from_value({"secret": event.value})
        record.result(text)
        if "inputs" not in record.fields:  # Otherwise the tool has had them, and may have changed one.
            self._note_inputs(event)
        self._finished_last = self._calls.pop(event.id)
        record.fields |= {
            "start_time": format_time(max(event.started_at or event.at, self._began)),
            "failure": event.failure,
            "was_held": event.id in self._chat.held or None,
            "bad_arguments": list(event.bad_arguments) or None,
            "traceback": event.traceback,
            "is_preview": event.is_preview,
            "saved_tokens": event.saved_tokens or None,
            "images": _images(event.content),
        }
        if event.failure:
            record.status(wire.ERROR, excerpt(text))
        record.finish(max(event.at, self._began))

    def _source(self, source: events.Source) -> Record:
        fields = {"argument": source.argument, "reference": source.reference, "name": source.name}
        if location := self._chat.calls.get(source.call_id or ""):
            fields |= {"run_id": location.run_id, "tool_call_id": location.tool_call_id}
        elif source.call_id:
            fields["model_call_id"] = source.call_id
        return fields

    def _finish_turn(self, event: events.TurnFinished) -> None:
        run = self.run
        if "response" not in run.fields or run.response_is_from_a_chat:
            run.response(event.written).response_is_from_a_chat = True
        run.fields["finish_reason"] = event.finish_reason
        if self._owns_run and event.finish_reason in UNFINISHED:
            run.status(wire.PARTIAL, f"The turn ended with finish_reason {event.finish_reason}.")

    def close(self, error: BaseException | None) -> None:
        """End what is still open, since the turn paused, failed or was cancelled."""
        if self.step is not None:
            self.step.finish(error=error)
        for record in self._calls.values():
            if record.fields.get("failure") == "held" or record.fields.get("items"):
                record.fields["failure"] = "held"  # A call with child calls stays open only for those.
                record.status(wire.PARTIAL, "Held for approval.").finish()
            else:
                record.fields["failure"] = "unknown"
                record.status(wire.ERROR, "The turn ended while the tool ran.").finish(error=error)
        with never_raising():
            self.run.fields["history"] = self._chat.history(self._system, self._hist)
        if self._owns_run:
            self.run.finish(error=error)


class ChatRecorder:
    """Records the turns of one chat, which keeps it for as long as it lives.

    Each turn's run gets `session_id`, unless the user opened that run and gave it a session. `bookmark` says
    what had been recorded of a chat that was restored.
    """

    def __init__(self, session_id: str, bookmark: Bookmark | None = None) -> None:
        self.session_id = session_id
        self.latest_turn: TurnRecorder | None = None  # while it lasts
        self._restored = bookmark
        self._recorded: ChatMemory | None = None
        self._writer = RecordWriter()  # writes the runs that the chat opens, and knows all its secrets
        self._other_writers: deque[RecordWriter] = deque(maxlen=CORRECTABLE_RUNS)

    def bookmark(self) -> Bookmark | None:
        """What has been recorded so far, for the chat's state."""
        return (self._recorded and self._recorded.bookmark()) or self._restored

    @contextmanager
    def turn(
        self, hist: list[Message], *, explicit: bool, system: str | None = None, run_id: str | None = None
    ) -> Iterator[Callable[[events.Event], None]]:
        """Record one turn. Gives the function that takes the turn's events.

        Args:
            hist: The chat's live list of messages, without the system text.
            explicit: Whether recording was asked for. If not, only a turn inside a run is recorded.
            system: The user's own system text, without what byref adds to it.
            run_id: The id of the turn's own run, which replaces an earlier run of that id.
        """
        outer, outer_call = active_run.get(), enclosing_call.get()
        if outer is None and not explicit:
            yield lambda event: None
            return
        if outer is not None and outer_call is None:
            run = outer
        else:
            run = RecordedRun(run_id, conversational=True, writer=self._writer)
        run.fields.setdefault("session_id", self.session_id)
        if self._recorded is None or self._recorded.outbox is not run.outbox:
            self._recorded = ChatMemory(run.outbox, self._restored)
            with never_raising():  # New records may repeat a secret that only an earlier process has seen.
                for message in hist:
                    self._writer.learn_from_value(with_files_described(message))
        self._recorded.drop_old_links()
        known_secrets = self._writer.masker.known
        with never_raising():
            run.writer.learn_from(self._writer)
        turn = self.latest_turn = TurnRecorder(run, self._recorded, hist, system, owns_run=run is not outer)
        active_run.set(run)
        enclosing_call.set(turn.running_call_id)
        try:
            yield turn.observe
        except BaseException as error:
            turn.close(error)
            raise
        else:
            turn.close(None)
        finally:
            self.latest_turn = None
            active_run.set(outer)
            enclosing_call.set(outer_call)
            with never_raising():
                self._correct_earlier_turns(run.writer, known_secrets)

    def _correct_earlier_turns(self, writer: RecordWriter, known_before: object) -> None:
        """Part of a turn's conversation is stored in earlier runs, which must lose its secrets too."""
        self._writer.learn_from(writer)
        if self._writer.masker.known is not known_before:
            for other in list(self._other_writers):
                other.learn_from(self._writer)
        if writer is not self._writer and writer not in self._other_writers:
            self._other_writers.append(writer)
