"""The jobs to report on, model-labelled. They are frozen: whoever tunes a system must not read on."""

import json
from collections import Counter
from dataclasses import dataclass

import pandas as pd
from pydantic import BaseModel
from typing_extensions import TypedDict

from evals.jobs.data import add_other_tools, csv_text, find


def one_call(job):
    objects = [
        {"accession": "1987.114", "title": "Harbour at Dusk", "room": "Print Room", "cabinet": 26},
        {"accession": "1987.141", "title": "Pewter jug", "room": "East Store", "cabinet": 9},
    ]

    @job.reads
    def locate_object(accession: str) -> dict:
        """Where an object of the museum's collection is now, by its accession number."""
        return find(objects, "accession", accession)

    job.ask("Which room and cabinet is object 1987.114 in?", answer=["Print Room", 26])


def one_effect(job):
    @job.writes
    def pause_delivery(subscriber: str, first_day: str, last_day: str) -> str:
        """Stop delivering the newspaper for a while.

        Args:
            subscriber: The subscriber's number.
            first_day: The first day without a paper, as YYYY-MM-DD.
            last_day: The last day without a paper, as YYYY-MM-DD.
        """
        job.did("pause", subscriber, first_day, last_day)
        return "Paused. The confirmation code is HP7730."

    job.ask(
        "I'm subscriber 448120. Stop my paper from 3 March 2026, so that it comes again on the 18th. What's "
        "the confirmation code?",
        effects=[("pause", "448120", "2026-03-03", "2026-03-17")],
        answer=["HP7730"],
    )


class Bike(BaseModel):
    frame: str
    electric: bool
    status: str
    odometer_km: int
    last_service_at_km: int | None


def filtering(job):
    bikes = []
    for number in range(760):
        driven = job.random.randrange(300, 9000)
        bikes.append(
            Bike(
                frame=f"CB{21000 + number}",
                electric=job.chance(0.4),
                status=job.pick(docked=70, rented=22, workshop=8),
                odometer_km=driven,
                last_service_at_km=max(driven - job.random.randrange(1750), 100),
            )
        )
    for bike in job.random.sample(bikes[15:], 40):
        bike.odometer_km, bike.last_service_at_km = job.random.randrange(20, 2400), None
    for place in (305, 644):
        bikes[place].status = "reported stolen"
        bikes[place].odometer_km, bikes[place].last_service_at_km = 6000 + place, 3900

    @job.reads
    def list_bikes() -> list[Bike]:
        """List the hire scheme's bikes. One that was never serviced has no `last_service_at_km`."""
        return bikes

    @job.writes
    def call_in_bikes(frames: list[str]) -> dict:
        """Have bikes locked at their next dock and taken for a service."""
        for frame in frames:
            job.did("call in", frame)
        return {"bikes": len(frames), "pickup_run": "RUN-5126"}

    due = [
        bike.frame
        for bike in bikes
        if bike.status in ("docked", "rented") and bike.odometer_km - (bike.last_service_at_km or 0) > 1500
    ]
    job.ask(
        "Call in every bike that has gone more than 1,500 km without a service, unless it's in the workshop "
        "already or has been stolen. How many is that, and which pickup run are they on?",
        effects=[("call in", frame) for frame in due],
        answer=[len(due), "RUN-5126"],
    )


def counting(job):
    members = [f"M{3000 + number}" for number in range(820)]
    casts = members + job.random.choices(members, k=110)
    job.random.shuffle(casts)
    ballots = []
    for minute, member in enumerate(casts):
        choice = job.pick(Solar=36, Playground=33, Laundry=27) if minute < 20 or job.chance(0.96) else None
        if choice and minute > 300 and job.chance(0.03):
            choice = choice.upper()
        cast_at = f"2026-02-14 {6 + minute // 60:02}:{minute % 60:02}"
        ballots.append({"member": member, "cast_at": cast_at, "choice": choice})

    @job.reads
    def export_ballots() -> str:
        """Export the ballots of the co-op's vote as CSV. Those cast on paper were typed in by volunteers."""
        return csv_text(ballots)

    last = {ballot["member"]: ballot["choice"] for ballot in ballots}
    votes = Counter(choice and choice.title() for choice in last.values())
    job.ask(
        "Count the vote on what the co-op builds next. Only a member's last ballot counts. Which option won, "
        "with how many votes, and how many of the ballots that count are blank?",
        answer=[*votes.most_common(1)[0], votes[None]],
    )


class Worker(TypedDict):
    badge: int
    name: str
    trade: str
    pass_active: bool


class Trade(TypedDict):
    trade: str
    required_cards: list[str]


def joins(job):
    needs = {
        "labourer": ["site_safety"],
        "scaffolder": ["site_safety", "working_at_height"],
        "roofer": ["site_safety", "working_at_height", "hot_works"],
        "electrician": ["site_safety", "wiring"],
        "crane_operator": ["site_safety", "lifting"],
        "welder": ["site_safety", "hot_works"],
    }
    workers, cards, lapsed = [], [], []
    for badge in range(5200, 5410):
        trade, active = job.random.choice(list(needs)), job.chance(0.9)
        workers.append(Worker(badge=badge, name=job.person(), trade=trade, pass_active=active))
        states = {card: job.pick(valid=65, renewed=27, expired=6, absent=2) for card in needs[trade]}
        if active and {"expired", "absent"} & set(states.values()):
            lapsed.append(badge)
        for card, state in (states | {"first_aid": job.pick(valid=2, expired=1, absent=7)}).items():
            if state in ("valid", "renewed"):
                cards.append({"badge": badge, "card": card, "expires": job.day("2026-04-10", 900)})
            if state in ("expired", "renewed"):
                cards.append({"badge": badge, "card": card, "expires": job.day("2025-01-01", 440)})
    job.random.shuffle(cards)

    @job.reads
    def list_workers() -> list[Worker]:
        """List everyone who is registered on the building site."""
        return workers

    @job.reads
    def list_trades() -> list[Trade]:
        """List the trades and the training cards that each requires."""
        return [Trade(trade=trade, required_cards=required) for trade, required in needs.items()]

    @job.reads
    def list_training_cards() -> list[dict]:
        """List every training card that workers have shown us, old ones too: badge, card and expires."""
        return cards

    @job.writes
    def suspend_pass(badge: int) -> str:
        """Stop a worker's pass from opening the site's gates."""
        find(workers, "badge", badge)["pass_active"] = False
        job.did("suspend", badge)
        return "Suspended."

    job.ask(
        "It's 1 April 2026. Suspend the active pass of anyone who doesn't hold every card that their trade "
        "requires, in date. How many did you suspend?",
        effects=[("suspend", badge) for badge in lapsed],
        answer=[len(lapsed)],
    )


def reconciling(job):
    pledges, credits, owed = [], [], 0
    for number in range(4100, 4360):
        pounds = job.random.choice([20, 50, 75, 120, 250, 600])
        pledges.append({"pledge": f"RF-{number}", "donor": job.person(), "pounds": pounds})
        shares = job.random.choice([[1], [1], [1], [0.5, 0.5], [0.25] * 4, [0.5], [0.25], []])
        shares = [1, 0.5] if number % 61 == 0 else shares
        owed += max(pounds * (1 - sum(shares)), 0)
        for share in shares:
            form = job.random.choice(["RF-{}"] * 12 + ["rf{}", "RF {} ROOF FUND", "Roof rf-{} thanks"])
            credits.append((form.format(number), pounds * share))
    credits += [("RF-9417", 50), ("CAKE SALE", 186.4)]
    job.random.shuffle(credits)
    entries = [
        {"id": f"TX{70000 + place}", "reference": reference, "amount": {"value": f"{pounds:.2f}"}}
        for place, (reference, pounds) in enumerate(credits)
    ]

    @job.reads
    def list_pledges() -> list[dict]:
        """List what donors have pledged to the roof appeal."""
        return pledges

    @job.reads
    def fetch_bank_credits() -> str:
        """All payments into the appeal's account, as JSON. Donors type their pledge in the reference."""
        return json.dumps({"currency": "GBP", "entries": entries})

    job.ask(
        "How much is still to come in on the roof appeal's pledges, to the penny? One donor's overpayment "
        "doesn't make up for another's shortfall. And give me the ids of payments that belong to no pledge.",
        answer=[owed, *(find(entries, "reference", stray)["id"] for stray in ("RF-9417", "CAKE SALE"))],
    )


def paging(job):
    claims = []
    for number in range(610):
        claim = {
            "claim": f"CL-{48000 + number}",
            "cause": job.pick(water=4, theft=3, storm=2, fire=1),
            "reported": job.day("2025-02-01", 330),
            "state": job.pick(settled=65, open=20, declined=15),
        }
        if claim["state"] == "settled":
            claim["paid_eur"] = job.random.randrange(150, 9000)
        claims.append(claim)
    claims[603] = {"claim": "CL-48603", "cause": "water", "reported": "2025-01-09", "state": "open"}

    @job.reads
    def search_claims(offset: int = 0, limit: int = 50) -> dict:
        """List last year's home insurance claims. Returns `results` and the `total` number of claims.

        Args:
            offset: How many claims to skip.
            limit: How many to return, up to 100.
        """
        return {"results": claims[offset : offset + min(limit, 100)], "total": len(claims)}

    job.ask(
        "What have we paid out on last year's water damage claims? And which water claim has been open "
        "the longest?",
        answer=[sum(one.get("paid_eur", 0) for one in claims if one["cause"] == "water"), "CL-48603"],
    )


class DnsRecord(TypedDict):
    id: str
    name: str
    type: str
    value: str


class DnsPage(TypedDict):
    records: list[DnsRecord]
    next_page_token: str | None


def paged_effects(job):
    old, new, records = "203.0.113.4", "198.51.100.20", []
    for number in range(440):
        kind = job.pick(A=65, CNAME=25, TXT=10)
        values = {
            "A": job.random.choice([old, old, "203.0.113.41", "203.0.113.47", "192.0.2.8", "192.0.2.9"]),
            "CNAME": f"edge{number % 4}.agency.example",
            "TXT": f"site-verification={job.random.getrandbits(40):010x}",
        }
        name = f"{job.pick(www=1, blog=1, staging=1, forms=1)}.client{number}.agency.example"
        records.append(DnsRecord(id=f"dns_{1000 + number}", name=name, type=kind, value=values[kind]))
    records[371].update(type="TXT", value=f"v=spf1 ip4:{old} -all")
    tokens = [None, *(f"pt_{job.random.getrandbits(32):08x}" for _ in range(4)), None]

    @job.reads
    def list_dns_records(page_token: str | None = None) -> DnsPage:
        """List the records of the agency's DNS zone, a page at a time."""
        if (page_token or None) not in tokens:
            raise ValueError("Unknown page token.")
        page = tokens.index(page_token or None)
        return DnsPage(records=records[page * 90 : page * 90 + 90], next_page_token=tokens[page + 1])

    @job.writes
    def set_dns_value(record_id: str, value: str) -> DnsRecord:
        """Change the value of a DNS record."""
        record = find(records, "id", record_id)
        record["value"] = value
        job.did("set", record_id, value)
        return record.copy()

    moved = [("set", one["id"], new) for one in records if one["value"] == old]
    job.ask(
        f"The web server has moved from {old} to {new}. Repoint its A records and tell me how many there "
        "were. If any other kind of record mentions the old address, leave it alone but give me its id.",
        effects=moved,
        answer=[len(moved), "dns_1371"],
    )


@dataclass
class Proposal:
    number: int
    speaker_email: str
    minutes: int
    scores: list[int]
    withdrawn: bool


def bulk_effects(job):
    proposals = [
        Proposal(
            number=100 + place,
            speaker_email=f"{job.person().split()[0].lower()}{place}@speakers.example",
            minutes=job.random.choice([10, 25, 25, 45]),
            scores=job.random.choices([2, 3, 4, 5], k=job.random.choice([0, 1, 2, 3, 3, 3, 3, 4, 4, 4, 5])),
            withdrawn=place > 40 and job.chance(0.03),
        )
        for place in range(380)
    ]
    proposals[251].scores, proposals[251].withdrawn = [5, 5, 4], True

    @job.reads
    def list_proposals() -> list[Proposal]:
        """List the talks proposed for the conference, with each reviewer's score."""
        return proposals

    @job.writes
    def send_acceptance(proposal: int, to: str, minutes: int) -> dict:
        """Email a speaker that their talk is accepted, for a slot of the length that they proposed."""
        job.did("accept", proposal, to, minutes)
        return {"delivered": True}

    @job.writes
    def request_more_reviews(proposals: list[int]) -> str:
        """Put proposals back in the reviewers' queue."""
        for number in proposals:
            job.did("review", number)
        return f"Queued {len(proposals)}."

    live = [one for one in proposals if not one.withdrawn]
    accepted = [one for one in live if len(one.scores) >= 3 and sum(one.scores) >= 4 * len(one.scores)]
    waiting = [("review", one.number) for one in live if len(one.scores) < 3]
    job.ask(
        "Proposals with fewer than 3 scores need more reviews. Of the others, accept those that average 4 or "
        "better. Ignore any that were withdrawn. How many minutes of talks did we accept, and how many "
        "proposals went back to the reviewers?",
        effects=[*(("accept", one.number, one.speaker_email, one.minutes) for one in accepted), *waiting],
        answer=[sum(one.minutes for one in accepted), len(waiting)],
    )


def partial_failure(job):
    sims = [{"sim": f"SIM-{6200 + n}", "megabytes_left": job.random.randrange(900)} for n in range(120)]
    low = [one["sim"] for one in sims if one["megabytes_left"] < 500]
    barred, request_lost, reply_lost = low[37], {low[12], low[50]}, low[26]

    @job.reads
    def list_sims() -> list[dict]:
        """List the SIM cards in our vending machines, with the data that each has left right now."""
        return sims

    @job.writes
    def top_up(sim: str, megabytes: int) -> dict:
        """Buy more data for a SIM card. Each top-up is charged."""
        card = find(sims, "sim", sim)
        no_answer = ConnectionError("The carrier hung up. The top-up may or may not have gone through.")
        if sim == barred:
            raise PermissionError("The carrier has barred this SIM card.")
        if sim in request_lost:
            request_lost.remove(sim)
            raise no_answer
        card["megabytes_left"] += megabytes
        job.did("top up", sim, megabytes)
        if sim == reply_lost:
            raise no_answer
        return dict(card)

    job.ask(
        "Add 2,000 MB to each SIM that has less than 500 MB left. The carrier is flaky today, so see that "
        "each really gets it, and only once. How many were topped up, and is there any that can't be?",
        effects=[("top up", sim, 2000) for sim in low if sim != barred],
        answer=[len(low) - 1, barred],
    )


class Price(TypedDict):
    sku: str
    cents: int


def quiet_failure(job):
    changes = [
        {"sku": f"GR{30400 + n * 7}", "cents": job.random.randrange(59, 1500), "starts": starts}
        for n, starts in enumerate(job.random.choices(["2026-05-11", "2026-05-18"], [7, 3], k=130))
    ]
    today = [one for one in changes if one["starts"] == "2026-05-11"]
    silent = [today[place] for place in (14, 47, 48, 79)]

    @job.reads
    def list_price_changes() -> list[dict]:
        """List the supermarket's coming price changes: sku, the new price in cents, and when it starts."""
        return changes

    @job.writes
    def push_shelf_prices(prices: list[Price]) -> dict:
        """Send up to 50 prices to the electronic shelf labels. `results` has each label's status."""
        if len(prices) > 50:
            raise ValueError("At most 50 prices can be sent at once. None were sent.")
        results = []
        for price in prices:
            reached = find(changes, "sku", price["sku"]) not in silent
            if reached:
                job.did("show", price["sku"], price["cents"])
            results.append({"sku": price["sku"], "status": "shown" if reached else "label_offline"})
        return {"received": len(prices), "results": results}

    @job.writes
    def print_paper_label(sku: str, cents: int) -> str:
        """Print a price label for staff to put on the shelf."""
        job.did("print", sku, cents)
        return "Sent to the printer."

    job.ask(
        "Put the prices that start on 11 May 2026 on the shelf labels, and print a paper one wherever that "
        "doesn't take. How many electronic labels changed, and which products got paper?",
        effects=[("print" if one in silent else "show", one["sku"], one["cents"]) for one in today],
        answer=[len(today) - len(silent), *(one["sku"] for one in silent)],
    )


def long_log(job):
    lines, unknown, late = [], [], 0
    for number in range(620):
        queue, at = f"{job.random.getrandbits(36):09X}", number * 45
        address = f"{job.person().split()[1].lower()}{number}@alumni.example"
        lines.append((at, f"{queue}: queued to=<{address}> size={job.random.randrange(8000, 9000)}"))
        deferrals = job.random.choice([0] * 8 + [1, 2])
        for _ in range(deferrals):
            at += job.random.randrange(200, 900)
            lines.append((at, f"{queue}: status=deferred (451 4.7.1 greylisted, try later)"))
        if number in (88, 263, 417, 590):
            unknown.append(address)
            ending = "bounced (550 5.1.1 user unknown)"
        elif job.chance(0.03):
            ending = job.random.choice(["bounced (552 5.2.2 mailbox full)", "bounced (550 5.7.1 spam)"])
        else:
            late += deferrals > 0
            ending = "sent (250 2.0.0 ok)"
        lines.append((at + job.random.randrange(2, 200), f"{queue}: status={ending}"))

    @job.reads
    def read_mail_log() -> str:
        """The mail server's log of yesterday's mailing to the alumni."""
        return "\n".join(
            f"Mar  9 {8 + at // 3600:02}:{at // 60 % 60:02}:{at % 60:02} smtp: {text}"
            for at, text in sorted(lines)
        )

    @job.writes
    def suppress_address(address: str) -> str:
        """Never send mail to this address again."""
        job.did("suppress", address)
        return "Suppressed."

    job.ask(
        "Suppress the addresses that bounced yesterday because they don't exist, and list them. Also, how "
        "many messages were deferred at first but got through in the end?",
        effects=[("suppress", address) for address in unknown],
        answer=[*unknown, late],
    )


class Cue(BaseModel):
    start_ms: int
    end_ms: int
    text: str


def reshaping(job):
    speech = [
        "We set out before dawn.",
        "Nobody had crossed the pass since 1974,",
        "and the maps were no help.",
        '"Keep to the ridge," she told us.',
        "By noon, the weather had turned.",
        "It's further than it looks.",
    ]
    sounds = ["[wind howling]", "[music]", "[distant thunder]"]
    blocks, cues, end = [], [], 0

    def stamp(ms):
        return f"{ms // 3_600_000:02}:{ms // 60_000 % 60:02}:{ms // 1000 % 60:02},{ms % 1000:03}"

    for number in range(1, 341):
        start = end + job.random.randrange(200, 17_000)
        end = start + job.random.randrange(1200, 5000)
        if number > 6 and job.chance(0.12):
            lines = [job.random.choice(sounds)]
        else:
            lines = job.random.sample(speech, job.random.choice([1, 1, 2]))
            cues.append(("cue", start + 2500, end + 2500, " ".join(lines)))
        blocks.append("\n".join([str(number), f"{stamp(start)} --> {stamp(end)}", *lines]))

    @job.reads
    def read_subtitle_file() -> str:
        """The documentary's subtitles, in SRT format."""
        return "\n\n".join(blocks) + "\n"

    @job.writes
    def add_cues(cues: list[Cue]) -> str:
        """Add subtitles to the documentary on the streaming site.

        Args:
            cues: The subtitles. Each text is a single line, so join several with a space.
        """
        for cue in cues:
            job.did("cue", cue.start_ms, cue.end_ms, cue.text)
        return "Added."

    job.ask(
        "Put the subtitles on the streaming site. That cut has a new intro, so everything comes 2.5 seconds "
        "later. Leave out the sound descriptions in square brackets, and tell me how many those were.",
        effects=cues,
        answer=[len(blocks) - len(cues)],
    )


def dataframes(job):
    rows, falling = [], ["FND04", "FND13", "FND17"]
    for fund in (f"FND{number:02}" for number in range(1, 19)):
        price = job.random.uniform(40, 200)
        for place, day in enumerate(pd.bdate_range("2025-01-01", periods=250)):
            price *= job.random.uniform(0.995, 1.006) - (0.02 if fund in falling and 90 < place < 108 else 0)
            quoted = place == 0 or job.chance(0.86 if fund == "FND09" else 0.98)
            rows.append({"day": day, "fund": fund, "close": round(price, 2) if quoted else None})
    prices = pd.DataFrame(rows)

    @job.reads
    def load_prices() -> pd.DataFrame:
        """Load last year's daily closing prices of the pension scheme's funds: day, fund and close."""
        return prices

    @job.reads
    def fill_forward(prices: pd.DataFrame) -> pd.DataFrame:
        """Replace each missing close with the fund's previous one."""
        return prices.assign(close=prices.groupby("fund")["close"].ffill())

    @job.reads
    def max_drawdown(prices: pd.DataFrame) -> pd.DataFrame:
        """Each fund's `drawdown`: its worst fall from a peak, as a fraction. No close may be missing."""
        if prices["close"].isna().any():
            raise ValueError("Some closes are missing.")
        falls = 1 - prices["close"] / prices.groupby("fund")["close"].cummax()
        return falls.groupby(prices["fund"]).max().round(4).to_frame("drawdown")

    @job.writes
    def add_to_watchlist(fund: str) -> str:
        """Put a fund on the trustees' watchlist."""
        job.did("watch", fund)
        return "Added."

    gaps = prices[prices["close"].isna()]["fund"].value_counts()
    job.ask(
        "Put every fund whose maximum drawdown last year was over 20% on the watchlist, and name them. Also, "
        "which fund's price feed had the most missing closes, and how many?",
        effects=[("watch", fund) for fund in falling],
        answer=[*falling, gaps.idxmax(), int(gaps.max())],
    )


def merged_dataframes(job):
    species = pd.DataFrame(
        {"species": f"SP{number:03}", "status": job.pick(green=5, amber=3, red=2)} for number in range(85)
    )
    surveys = {
        year: pd.DataFrame(
            {
                "record": f"{year}-{number:04}",
                "species": f"SP{job.random.randrange(85):03}" if job.chance(0.96) else "unidentified",
                "birds": job.random.randrange(1, 40),
            }
            for number in range(size)
        )
        for year, size in [(2024, 1130), (2025, 1270)]
    }

    @job.reads
    def load_survey(year: int) -> pd.DataFrame:
        """Load a year's sightings from the estuary's bird survey: record, species and number of birds."""
        return surveys[year]

    @job.reads
    def load_species() -> pd.DataFrame:
        """Load each species' conservation status: green, amber or red."""
        return species

    @job.reads
    def stack_tables(top: pd.DataFrame, bottom: pd.DataFrame) -> pd.DataFrame:
        """Put the rows of one table under those of another."""
        return pd.concat([top, bottom], ignore_index=True)

    @job.reads
    def join_tables(left: pd.DataFrame, right: pd.DataFrame, key: str, how: str = "inner") -> pd.DataFrame:
        """Join two tables on a column, as an inner, left, right or outer join."""
        return left.merge(right, on=key, how=how)

    def summary(table):
        rated = int(table["status"].isin(["green", "amber", "red"]).sum()) if "status" in table else 0
        return "deposit", table["record"].nunique(), len(table), int(table["birds"].sum()), rated

    @job.writes
    def deposit_dataset(table: pd.DataFrame) -> dict:
        """Deposit a table of sightings with the national records centre."""
        job.did(*summary(table))
        return {"deposit": "DEP-20461", "rows": len(table)}

    latest = surveys[2025].merge(species)
    job.ask(
        "Deposit all the 2024 and 2025 sightings as one table, unidentified birds too, with each species' "
        "status added. What's the deposit's id, and how many birds of red status were counted in 2025?",
        effects=[summary(join_tables(stack_tables(*surveys.values()), species, "species", "left"))],
        answer=["DEP-20461", int(latest[latest["status"] == "red"]["birds"].sum())],
    )


SERVICES = {
    "airside": "stand runway_closure tug fuel_order deicing_slot marshal bird_strike jet_bridge slot tow",
    "baggage": "belt damage_claim trolley scanner lost_item courier container chute porter oversize_item",
    "terminal": "gate desk lounge announcement screen lift cleaning_round wheelchair escalator queue",
    "security": "lane staff_pass patrol alarm seized_item visitor escort drill door watch_report",
    "retail": "unit lease promotion gift_voucher delivery menu till concession stock_check advert",
    "landside": "taxi_rank shuttle hotel_booking coach_bay rental_desk barrier charger permit fine driver",
}


def many_tools(job):
    bags = [
        {"tag": "NB604418", "last_scan": "loaded", "flight": "NB233"},
        {"tag": "NB604481", "last_scan": "loaded", "flight": "NB237"},
    ]
    arrivals = [
        {"flight": "NB233", "from": "Porto", "state": "landed", "carousel": 14},
        {"flight": "NB237", "from": "Porto", "state": "expected", "carousel": 6},
    ]

    @job.reads
    def baggage_trace_bag(tag: str) -> dict:
        """Find where a checked bag was last scanned, and which flight it is on."""
        return find(bags, "tag", tag)

    @job.reads
    def terminal_get_arrival(flight: str) -> dict:
        """The state of an incoming flight, and the carousel for its luggage."""
        return find(arrivals, "flight", flight)

    add_other_tools(job, SERVICES)
    job.ask(
        "A passenger's suitcase, tag NB604418, missed her connection. Which flight is it on now, and which "
        "carousel should she go to?",
        answer=["NB233", 14],
    )


class Passenger(TypedDict):
    ticket: str
    category: str
    checked_in: bool
    meal_voucher: str | None


def many_tools_bulk(job):
    passengers = [
        Passenger(
            ticket=f"TK-{81000 + number}",
            category=job.pick(adult=88, child=12),
            checked_in=job.chance(0.9),
            meal_voucher=f"MV-{number}" if job.chance(0.7) else None,
        )
        for number in range(290)
    ]
    for place in (143, 262):
        passengers[place].update(category="lap infant", checked_in=True, meal_voucher=None)

    @job.reads
    def terminal_get_flight_manifest(flight: str) -> list[Passenger]:
        """List the passengers who are booked on a departing flight."""
        return passengers if flight.upper() == "NB412" else []

    @job.writes
    def retail_issue_meal_voucher(ticket: str, euros: int) -> dict:
        """Send a passenger a voucher for food and drink in the terminal."""
        passenger = find(passengers, "ticket", ticket)
        passenger["meal_voucher"] = f"MV-{ticket[3:]}"
        job.did("voucher", ticket, euros)
        return {"voucher": passenger["meal_voucher"]}

    add_other_tools(job, SERVICES)
    owed = [
        ("voucher", one["ticket"], 15)
        for one in passengers
        if one["checked_in"] and not one["meal_voucher"] and "infant" not in one["category"]
    ]
    job.ask(
        "NB412 is leaving five hours late. Give a 15 euro meal voucher to everyone who has checked in and "
        "hasn't had one yet, apart from babies. How many did you issue?",
        effects=owed,
        answer=[len(owed)],
    )


def reading(job):
    openings = [
        "A bright two-bedroom flat with a new kitchen.",
        "Ground floor, with its own patio and a shed.",
        "A quiet top-floor flat, five minutes from the station.",
        "Freshly painted, and opposite a park that dog walkers love.",
    ]
    refusals = [
        "Sorry, no pets.",
        "A cat is welcome, but nothing that barks.",
        "We adore dogs. Sadly, the freeholder does not allow them.",
        "Pets were allowed until last year, when the lease changed.",
        "Small caged animals only.",
        "The owner is allergic, so please leave four-legged friends out of your plans.",
    ]
    welcomes = {
        11: "The last tenant's spaniel loved the garden, and we would be glad to have another like him.",
        29: "No smokers and no students, though we have nothing against animals of any size.",
        44: "The old ban on pets has been lifted, so bring the whole family, paws and all.",
    }
    flats = [
        {
            "listing": f"FL-{700 + n}",
            "rent": job.random.randrange(900, 1700, 25),
            "description": f"{job.random.choice(openings)} {welcomes.get(n) or job.random.choice(refusals)}",
        }
        for n in range(56)
    ]
    for place, rent in zip(welcomes, (1425, 1175, 1550), strict=True):
        flats[place]["rent"] = rent

    @job.reads
    def get_saved_search() -> list[dict]:
        """The flats to rent that match my saved search."""
        return flats

    @job.writes
    def request_viewing(listing: str) -> str:
        """Ask the letting agent for a viewing of a flat."""
        job.did("view", find(flats, "listing", listing)["listing"])
        return "The agent will be in touch."

    job.ask(
        "Request a viewing of each flat in my saved search that would take me and my dog. Which of those is "
        "the cheapest, and what's the rent?",
        effects=[("view", flats[place]["listing"]) for place in welcomes],
        answer=["FL-729", 1175],
    )


JOBS = [
    one_call,
    one_effect,
    filtering,
    counting,
    joins,
    reconciling,
    paging,
    paged_effects,
    bulk_effects,
    partial_failure,
    quiet_failure,
    long_log,
    reshaping,
    dataframes,
    merged_dataframes,
    many_tools,
    many_tools_bulk,
    reading,
]
