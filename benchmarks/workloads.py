"""Who races, and on what."""

from dataclasses import dataclass, field, replace

from benchmarks.script import JOB_CODE, Script


@dataclass(frozen=True)
class Entrant:
    label: str
    environment: str
    package: str
    contestant: str  # module:class in benchmarks.contestants
    options: dict = field(default_factory=dict)
    passing: str = "value"


BYREF = Entrant("byref", "byref", "byref", "with_byref:Byref")
LEXILUX = Entrant("lexilux", "lexilux", "lexilux", "with_lexilux:Lexilux")
OPENAI = Entrant("OpenAI SDK", "sdk", "openai", "with_openai:ChatCompletions")
AGNO = Entrant("agno", "agno", "agno", "with_agno:Agno")
LISETTE = Entrant("lisette", "lisette", "lisette", "with_lisette:Lisette")
PEERS = (
    LEXILUX,
    OPENAI,
    AGNO,
    Entrant("pydantic-ai", "pydantic-ai", "pydantic-ai-slim", "with_pydantic_ai:PydanticAI"),
    Entrant("openai-agents", "openai-agents", "openai-agents", "with_openai_agents:OpenAIAgents"),
    Entrant("LangChain", "langchain", "langchain", "with_langchain:LangChain"),
    LISETTE,
)
CODE_MODE = Entrant(
    "code mode", "pydantic-ai-harness", "pydantic-ai-harness", "with_code_mode:PydanticAICodeMode"
)
FASTEST = (BYREF, LEXILUX, OPENAI, AGNO)
VENDORS = {
    "openai-chat": OPENAI,
    "openai-responses": replace(OPENAI, contestant="with_openai:Responses"),
    "anthropic": Entrant("Anthropic SDK", "sdk", "anthropic", "with_anthropic:Messages"),
    "gemini": Entrant("Google SDK", "sdk", "google-genai", "with_gemini:Gemini"),
}


@dataclass(frozen=True)
class Workload:
    """`mode` is a contestant's method, "start" for a new process, or a command of byref's.

    `clock` is "cpu" for CPU per step or delta, "wall" for the whole run, or "delay" for the longest that
    another chat had to wait.
    """

    title: str
    script: Script
    mode: str = "ask"
    entrants: tuple[Entrant, ...] = (BYREF, *PEERS)
    clock: str = "cpu"
    chats: int = 1
    goal: tuple[float, str | None] | None = None  # so many times as fast as this peer, or as the fastest
    memory: bool = False  # each run then gets a new process

    @property
    def unit(self):
        if self.clock == "wall":
            return "ms" if self.script.kind == "job" else "s"
        return "µs" if self.script.kind in ("text", "arguments") else "ms"

    def figure(self, timing):
        if self.clock == "wall":
            return timing["wall"] * (1e3 if self.unit == "ms" else 1)
        if self.clock == "delay":
            return timing["delay"] * 1e3
        if self.unit == "µs":
            return timing["cpu"] / self.script.count * 1e6
        return timing["cpu"] / self.script.requests * 1e3


def byref(label="byref", **options):
    return replace(BYREF, label=label, options=options)


def in_process(**options):
    """byref with references, a checkpoint that does nothing, and a model that needs no server."""
    return replace(BYREF, contestant="with_byref_in_process:InProcess", options=options)


STEPS = Script("steps", 50)
TEXT = Script("text", 5000, tools=1)
PACED = replace(TEXT, count=250, pace=0.002)
ARGUMENTS = Script("arguments", 5000, tools=1)
CROWD = Script("steps", 3, tools=5, latency=0.05)
ONE_CALL = Script("steps", 1, tools=1)
SLOW = Script("slow", 4, tools=1, latency=0.3, pace=1 / 60)
COMPACT_AT = 20_000


def _protocols():
    for protocol, vendor in VENDORS.items():
        pair = (byref(protocol=protocol), vendor)
        for title, script, mode in (
            ("step", STEPS, "ask"),
            ("streamed step", STEPS, "stream"),
            ("text delta", TEXT, "stream"),
        ):
            yield Workload(f"{protocol}: CPU per {title}", script, mode, pair, goal=(2, None))


SUITES = {
    "race": [
        Workload("CPU per step: 50 steps, 20 tools", STEPS, goal=(3, "lexilux")),
        Workload("CPU per text delta: 5,000 in a burst", TEXT, "stream", goal=(2.5, "lexilux")),
        Workload("CPU per argument delta: 20 KB", ARGUMENTS, "stream", goal=(5, None)),
        Workload(
            "200 chats at once, four 50 ms replies each",
            CROWD,
            "aask",
            clock="wall",
            chats=200,
            goal=(3.5, None),
        ),
        Workload("Process start to first answer", ONE_CALL, "start", clock="wall", goal=(4, "agno")),
    ],
    "wide": [
        Workload("CPU per step, async", STEPS, "aask", FASTEST),
        Workload("CPU per step, streamed", STEPS, "stream", FASTEST),
        Workload("CPU per step, async and streamed", STEPS, "astream", FASTEST),
        Workload("CPU per text delta, async", TEXT, "astream", FASTEST),
        Workload("CPU per text delta, one every 2 ms", PACED, "stream", FASTEST, goal=(1, "lexilux")),
        Workload("CPU per text delta, one every 2 ms, async", PACED, "astream", FASTEST, goal=(2, "lexilux")),
        Workload("CPU per step, 500 tools", Script("steps", 20, tools=500), "ask", FASTEST),
        Workload("CPU per step, 500 messages", Script("steps", 20, history=500), "ask", FASTEST),
        Workload("CPU per step, 1,000 messages", Script("steps", 20, history=1000), "ask", FASTEST),
    ],
    "protocols": list(_protocols()),
    "options": [
        Workload(
            "CPU per step with references, `compute` offered, and recording",
            STEPS,
            entrants=(
                byref(tc_refs=True, record=True),
                LEXILUX,
                byref("recording alone", record=True),
                byref("references alone", tc_refs=True),
                byref("neither"),
            ),
            goal=(1.5, "lexilux"),
        )
    ],
    "job": [
        Workload(
            "A job of 100 calls, end to end",
            Script("job", 100, tools=3),
            "aask",
            (
                replace(byref(tc_refs=True), passing="name"),
                *(replace(CODE_MODE, label=f"code mode, {form}", passing=form) for form in JOB_CODE),
            ),
            "wall",
            goal=(2, None),
        )
    ],
    "scale": [
        *(
            Workload(f"CPU per argument delta: {size}", replace(ARGUMENTS, count=count), "stream", (BYREF,))
            for size, count in (("20 KB", 5000), ("200 KB", 50_000), ("2 MB", 500_000))
        ),
        *(
            Workload(f"{chats:,} chats at once{note}", CROWD, "aask", (entrant,), "wall", chats, memory=True)
            for note, entrant in (("", BYREF), (", with a checkpoint", byref(checkpoint=True)))
            for chats in (500, 5000)
        ),
        *(
            Workload(
                f"CPU per step: {rounds:,} rounds of 4 KB, `compact_at={COMPACT_AT}`",
                Script("long", rounds),
                entrants=(byref(compact_at=COMPACT_AT),),
                memory=True,
            )
            for rounds in (300, 3000)
        ),
        *(
            Workload(
                f"CPU per step: {rounds:,} rounds with references and a checkpoint",
                Script("steps", rounds, tools=1),
                "rounds",
                (in_process(),),
                memory=True,
            )
            for rounds in (600, 6000)
        ),
        *(
            Workload(
                f"Longest delay to another chat: a million rows as {shape}, with a checkpoint",
                Script("steps", 1_000_000, tools=1),
                "hold_rows",
                (in_process(data_frame=shape == "a DataFrame"),),
                "delay",
                memory=True,
            )
            for shape in ("dicts", "a DataFrame")
        ),
    ],
    "early": [
        Workload("Four slow read-only calls", SLOW, "astream", (byref(read_only=True), *PEERS), "wall")
    ],
    "references": [
        Workload(
            "A 20 KB text through five dependent calls",
            Script("chain", 20_000, tools=3),
            entrants=(
                replace(byref("byref with references", tc_refs=True), passing="name"),
                byref("byref without"),
                replace(LISETTE, label="lisette with references", options={"tc_refs": True}, passing="id"),
            ),
        )
    ],
    "commands": [
        Workload(f"`byref {command}`", ONE_CALL, command, (BYREF,), "wall")
        for command in ("--help", "run", "show")
    ],
}

# These suites need no scripted server. Each is a module of this package; see `benchmarks.standalone`.
STANDALONE = ("recording", "long_chat", "interfaces", "sandbox", "adapters", "otel_export")
