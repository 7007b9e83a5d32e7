"""What the calls of one reply can refer to: the chat's results, and each other."""

from typing import Any

from byref.errors import CallError
from byref.events import Source
from byref.loop.job import Job
from byref.refs.marking import Marker, Reference
from byref.refs.results import FAILED, NAMES_SHOWN, Results
from byref.tools.arguments import Resolved


class SourceFailed(CallError):
    """The call is not at fault: one that it refers to failed."""


class Scope:
    """Until `confirm`, names and values stay here, so a reply that is dropped leaves nothing behind."""

    def __init__(self, results: Results) -> None:
        self._results = results
        self._confirmed = False
        self._names: dict[str, str] = {}  # each call's name, by its name and by its id
        self._jobs: dict[str, Job] = {}

    def add(self, job: Job) -> None:
        """Name the call, unless it comes with its name."""
        job.ref = job.ref or self._results.name_at(0 if self._confirmed else len(self._jobs))
        self._names[job.ref] = self._names[job.call.id] = job.ref
        self._jobs[job.ref] = job
        if self._confirmed:
            self._results.claim(job.ref, job.call.id)

    def confirm(self) -> None:
        self._confirmed = True
        for name, job in self._jobs.items():
            self._results.claim(name, job.call.id)
            if job.done:
                self.keep(job)

    def keep(self, job: Job) -> None:
        if job.ref is None or not self._confirmed:
            return
        if job.failure:
            self._results.missing[job.ref] = FAILED
        else:
            self._results.keep(job.ref, job.value, job.size)

    def mark(self, arguments: dict[str, Any]) -> tuple[dict[str, Any], list[Reference]]:
        marker = Marker(self._results, self._names)
        return marker.mark(arguments), marker.found

    def sources(self, references: list[Reference]) -> tuple[Source, ...]:
        def call_id(name: str) -> str | None:
            return self._jobs[name].call.id if name in self._jobs else self._results.call_ids.get(name)

        return tuple(Source(ref.argument, str(ref), ref.name, call_id(ref.name)) for ref in references)

    def jobs_needed(self, job: Job, references: list[Reference]) -> list[Job]:
        """The calls of this reply that `job` waits for. They all come before it, so there is no cycle."""
        needed = [self._jobs[ref.name] for ref in references if ref.name in self._jobs]
        for other in needed:
            if other.position >= job.position:
                usable = [name for name in self._results.latest_names() if name not in self._jobs]
                usable += [name for name, earlier in self._jobs.items() if earlier.position < job.position]
                raise CallError(
                    f"This call is {job.ref}, so it cannot use {other.ref}, only earlier results. "
                    f"There are: {', '.join(usable[-NAMES_SHOWN:]) or 'none yet'}."
                )
        return needed

    def value_of(self, name: str) -> Any:
        job = self._jobs.get(name)
        if job is not None and job.failure:
            raise SourceFailed(f"Not run: it needs {name}, and that call ({job.call.name}) failed.")
        return job.value if job is not None and not self._confirmed else self._results.use(name)

    def use_up(self, resolved: Resolved) -> None:
        taken: dict[int, Any] = {}
        for reference, iterator in resolved.iterators:
            if id(iterator) in taken or id(iterator) in self._results.used_iterators:
                verb = "is" if iterator is resolved.parts[str(reference)] else "holds"
                raise CallError(
                    f"{reference} {verb} an iterator, which can be used only once. Call its tool again."
                )
            taken[id(iterator)] = iterator
        self._results.used_iterators |= taken
