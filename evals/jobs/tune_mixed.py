"""More jobs to tune on, model-labelled, from many lines of work. Their names get the prefix `mixed_`."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass

import pandas as pd
from pydantic import BaseModel
from typing_extensions import TypedDict

from evals.jobs.data import add_other_tools, csv_text, find
from evals.jobs.job import Stating


def one_call(job):
    stops = [
        {"stop": name, "line": job.random.randrange(20, 90), "towards": towards, "in_minutes": minutes}
        for name, towards, minutes in [("Mill Lane", "Harbour", 17), ("Old Market", "Airport", 23)]
    ]

    @job.reads
    def next_bus(stop: str) -> dict:
        """The next bus to leave a stop, by the stop's name."""
        return find(stops, "stop", stop)

    job.ask(
        "How many minutes until the next bus from Old Market, and where is it going?", answer=[23, "Airport"]
    )


def one_effect(job):
    @job.writes
    def book_court(court: int, day: str, hour: int) -> dict:
        """Book a tennis court for one hour.

        Args:
            court: The court's number.
            day: The date, as YYYY-MM-DD.
            hour: The starting hour, from 0 to 23.
        """
        job.did("book", court, day, hour)
        return {"booked": True, "gate_code": "KX4471"}

    job.ask(
        "Book me court 3 for 6 pm on 14 August 2025, and tell me the gate code.",
        effects=[("book", 3, "2025-08-14", 18)],
        answer=["KX4471"],
    )


class Book(BaseModel):
    barcode: str
    section: str
    acquired: int
    last_borrowed: str | None
    condition: str


def filtering(job):
    books = [
        Book(
            barcode=f"B{50000 + number}",
            section=job.pick(fiction=5, science=2, history=2, children=3),
            acquired=job.random.randrange(1995, 2015),
            last_borrowed=job.day("2018-01-01", 2600) if number < 10 or job.chance(0.95) else None,
            condition=job.pick(good=6, worn=3, damaged=1),
        )
        for number in range(700)
    ]
    for place in (268, 591):
        books[place].section, books[place].last_borrowed = "Local heritage (archive)", None

    @job.reads
    def list_books() -> list[Book]:
        """List the books on the branch's shelves."""
        return books

    @job.writes
    def move_to_depot(barcodes: list[str]) -> dict:
        """Order books to be taken off the shelves and sent to the depot."""
        for barcode in barcodes:
            job.did("move", barcode)
        return {"ordered": len(barcodes), "collection": "COL-3307"}

    idle = [
        book.barcode
        for book in books
        if (book.last_borrowed or "") < "2019-01-01" and "heritage" not in book.section
    ]
    job.ask(
        "We need shelf space. Send the books that nobody has borrowed in 2019 or later to the depot, but "
        "nothing from the heritage section. How many are going, and what's the collection reference?",
        effects=[("move", barcode) for barcode in idle],
        answer=[len(idle), "COL-3307"],
    )


def counting(job):
    samples = []
    for number in range(900):
        site = job.pick(Ashford=3, Brook=3, Colney=3, Denby=3, Elmstead=3)
        level = round(job.random.uniform(2, 75 if site == "Denby" else 56), 1)
        sample = {"sample": f"W{number:04}", "site": site, "nitrate": level, "unit": "mg/L"}
        if number > 30 and job.chance(0.04):
            sample["nitrate"] = None
        elif number > 200 and job.chance(0.015):
            sample |= {"nitrate": round(level * 1000), "unit": "ug/L"}
        samples.append(sample)

    @job.reads
    def download_samples() -> str:
        """Download this season's river water samples as CSV."""
        return csv_text(samples)

    over = Counter(
        one["site"] for one in samples if (one["nitrate"] or 0) > (50 if one["unit"] == "mg/L" else 50_000)
    )
    job.ask(
        "How many river samples were over the nitrate limit of 50 mg/L, and which site had most of those? "
        "Also, how many samples have no reading?",
        answer=[over.total(), over.most_common(1)[0][0], sum(one["nitrate"] is None for one in samples)],
    )


class Student(TypedDict):
    student_id: int
    name: str
    status: str


class Course(TypedDict):
    code: str
    credits: int


def joins(job):
    students = [
        Student(student_id=7100 + n, name=job.person(), status=job.pick(enrolled=92, on_leave=8))
        for n in range(150)
    ]
    courses = [Course(code=f"C{100 + n}", credits=job.random.choice([5, 10, 15])) for n in range(30)]
    grades, earned = [], Counter()
    for student in students:
        for course in job.random.sample(courses, 0 if student["student_id"] % 47 == 0 else 5):
            mark = job.random.randrange(30, 96) if job.chance(0.95) else None
            grades.append({"student_id": student["student_id"], "course": course["code"], "mark": mark})
            earned[student["student_id"]] += course["credits"] if (mark or 0) >= 40 else 0

    @job.reads
    def list_students() -> list[Student]:
        """List the first-year students."""
        return students

    @job.reads
    def list_courses() -> list[Course]:
        """List the courses and what each is worth."""
        return courses

    @job.reads
    def list_grades() -> list[dict]:
        """List the exam results: student_id, course and mark. A missed exam has no mark."""
        return grades

    @job.writes
    def refer_to_tutor(student_id: int, credits_earned: int) -> str:
        """Ask a student's tutor to arrange a meeting."""
        job.did("refer", find(students, "student_id", student_id)["student_id"], credits_earned)
        return "The tutor has been told."

    behind = [
        ("refer", one["student_id"], earned[one["student_id"]])
        for one in students
        if one["status"] != "on_leave" and earned[one["student_id"]] < 30
    ]
    job.ask(
        "A course's credits are earned with a mark of 40 or more. Refer every first-year with fewer than 30 "
        "credits to their tutor, unless they're on leave. How many did you refer?",
        effects=behind,
        answer=[len(behind)],
    )


def reconciling(job):
    vans = [
        {"plate": f"KV{10 + n} {job.pick(ABX=1, TRD=1, MLO=1)}", "depot": job.pick(Leeds=1, Hull=1, York=1)}
        for n in range(70)
    ]
    fills, spent = [], Counter()
    for number in range(600):
        van, pence = job.random.choice(vans), job.random.randrange(2500, 14000)
        plate = van["plate"] if number < 25 or job.chance(0.9) else van["plate"].replace(" ", "").lower()
        if number in (222, 480):
            plate = "ZR55 QQP" if number == 222 else "HN08 WEE"
        else:
            spent[van["depot"]] += pence
        fills.append({"day": job.day("2025-06-01", 30), "vehicle": plate, "cost": {"gbp": pence / 100}})

    @job.reads
    def list_vans() -> list[dict]:
        """List the fleet's vans by number plate, with their depots."""
        return vans

    @job.reads
    def fuel_card_statement() -> str:
        """June's fuel card statement as JSON. Plates are as the cashier typed them."""
        return json.dumps({"month": "2025-06", "transactions": fills})

    job.ask(
        "What did the Hull depot's vans spend on fuel in June, to the penny? And which plates on the "
        "statement aren't our vans at all?",
        answer=[spent["Hull"] / 100, "ZR55 QQP", "HN08 WEE"],
    )


def paging(job):
    permits = [
        {
            "permit": f"P-{9000 + number}",
            "ward": job.pick(Castle=3, Riverside=4, Northgate=3),
            "decision": job.pick(granted=7, refused=2, withdrawn=1),
            "homes": job.random.randrange(1, 40),
        }
        for number in range(530)
    ]
    for permit in job.random.sample(permits[60:], 45):
        del permit["homes"]
    permits[521].update(ward="Riverside", decision="granted", homes=212)

    @job.reads
    def list_permits(page: int = 1) -> dict:
        """List last year's planning applications, a page at a time.

        Returns the page's `items`, and `has_more`.
        """
        return {"items": permits[(page - 1) * 75 : page * 75], "has_more": page * 75 < len(permits)}

    granted = [one for one in permits if (one["ward"], one["decision"]) == ("Riverside", "granted")]
    job.ask(
        "How many homes were granted permission in Riverside ward last year, and which permit there was the "
        "biggest?",
        answer=[sum(one.get("homes", 0) for one in granted), "P-9521"],
    )


class Recording(TypedDict):
    key: str
    megabytes: int
    aired: str | None
    keep: bool


class Listing(TypedDict):
    recordings: list[Recording]
    after: str | None


def paged_effects(job):
    recordings = [
        Recording(
            key=f"show-{number:04}.wav",
            megabytes=job.random.randrange(200, 1400),
            aired=job.day("2021-01-01", 1500) if number < 15 or job.chance(0.94) else None,
            keep=job.chance(0.15),
        )
        for number in range(420)
    ]

    @job.reads
    def list_recordings(after: str | None = None) -> Listing:
        """List the station's recordings, up to 80 at a time. One that has not aired yet has no date.

        Args:
            after: The `after` value of the previous listing, which is null on the last.
        """
        rest = [one for one in recordings if one["key"] > (after or "")]
        return Listing(recordings=rest[:80], after=rest[79]["key"] if len(rest) > 80 else None)

    @job.writes
    def delete_recording(key: str) -> str:
        """Delete a recording for good."""
        job.did("delete", key)
        recordings.remove(find(recordings, "key", key))
        return f"Deleted {key}."

    old = [one for one in recordings if one["aired"] and one["aired"] < "2022" and not one["keep"]]
    job.ask(
        "Delete the recordings that aired before 2022, apart from those marked to keep. How many megabytes "
        "did that free?",
        effects=[("delete", one["key"]) for one in old],
        answer=[sum(one["megabytes"] for one in old)],
    )


@dataclass
class Pet:
    pet_id: int
    species: str
    booster_due: str | None
    owner_phone: str | None
    deceased: bool


def bulk_effects(job):
    pets = [
        Pet(
            pet_id=600 + number,
            species=job.pick(dog=5, cat=4, rabbit=1),
            booster_due=job.day("2025-08-01", 90) if job.chance(0.93) else None,
            owner_phone=f"07700 900{number:03}" if number < 12 or job.chance(0.85) else None,
            deceased=False,
        )
        for number in range(450)
    ]
    pets[333] = Pet(933, "dog", "2025-09-12", "07700 900333", deceased=True)

    @job.reads
    def list_pets() -> list[Pet]:
        """List the animals registered with the practice."""
        return pets

    @job.writes
    def text_booster_notice(pet_id: int, phone: str, due: str) -> dict:
        """Text an owner that a pet's booster is due on a date (YYYY-MM-DD)."""
        job.did("text", pet_id, phone, due)
        return {"status": "queued"}

    @job.writes
    def order_letters(pet_ids: list[int]) -> dict:
        """Have booster notices printed and sent by post."""
        for pet_id in pet_ids:
            job.did("letter", pet_id)
        return {"letters": len(pet_ids)}

    due = [pet for pet in pets if (pet.booster_due or "").startswith("2025-09") and not pet.deceased]
    texts = [("text", pet.pet_id, pet.owner_phone, pet.booster_due) for pet in due if pet.owner_phone]
    letters = [("letter", pet.pet_id) for pet in due if not pet.owner_phone]
    job.ask(
        "Notify the owners of all living pets whose booster is due in September 2025: by text, or by letter "
        "if we have no number. How many texts and how many letters?",
        effects=texts + letters,
        answer=[len(texts), len(letters)],
    )


def partial_failure(job):
    passengers = [
        {"booking": f"BK{4100 + n * 3}", "name": job.person(), "status": job.pick(confirmed=9, cancelled=1)}
        for n in range(90)
    ]
    travelling = [one["booking"] for one in passengers if one["status"] == "confirmed"]
    with_pets = [travelling[place] for place in (6, 28, 29, 61)]
    locked = travelling[44]

    @job.reads
    def list_passengers(sailing: str) -> list[dict]:
        """List the bookings on a ferry sailing, such as F100."""
        return passengers if sailing == "F210" else []

    @job.writes
    def rebook(booking: str, sailing: str) -> dict:
        """Move a booking to another sailing, and email the new ticket."""
        find(passengers, "booking", booking)
        if booking == locked:
            raise PermissionError("A travel agent holds this booking, and only they can change it.")
        if booking in with_pets and sailing == "F212":
            raise ValueError("F212 has no kennel space for this booking's pet.")
        job.did("rebook", booking, sailing)
        return {"booking": booking, "sailing": sailing}

    moves = [("rebook", one, "F216" if one in with_pets else "F212") for one in travelling if one != locked]
    job.ask(
        "Sailing F210 is off. Move its confirmed bookings to F212, and any that F212 has no space for to "
        "F216. How many ended up on F212, and is any booking left unmoved?",
        effects=moves,
        answer=[len(moves) - len(with_pets), locked],
    )


def quiet_failure(job):
    locks = [
        {"door": f"D{floor}{room:02}", "firmware": job.random.choice(["4.1", "4.2", "5.0"])}
        for floor in range(1, 5)
        for room in range(1, 26)
    ]
    outdated = [lock["door"] for lock in locks if lock["firmware"] != "5.0"]
    flat = [outdated[place] for place in (11, 35, 50)]

    @job.reads
    def list_locks() -> list[dict]:
        """List the hotel's door locks with their firmware versions."""
        return locks

    @job.writes
    def update_lock(door: str, version: str) -> dict:
        """Install firmware on a lock and restart it. The result's `ok` says whether that worked."""
        lock = find(locks, "door", door)
        if door in flat:
            return {"ok": False, "reason": "battery too low"}
        lock["firmware"] = version
        job.did("update", door, version)
        return {"ok": True}

    @job.writes
    def request_maintenance(door: str, problem: str) -> str:
        """Ask the caretaker to see to a door."""
        job.did("maintenance", door, problem)
        return "Requested."

    updated = [("update", door, "5.0") for door in outdated if door not in flat]
    job.ask(
        "Put firmware 5.0 on every door lock that doesn't have it. Where that doesn't work, request "
        "maintenance and pass on the reason. Tell me how many were updated and which doors weren't.",
        effects=[*updated, *(("maintenance", door, Stating("battery")) for door in flat)],
        answer=[len(updated), *flat],
    )


def long_log(job):
    lines, unfinished, failed = [], [], 0
    for number in range(650):
        plate, robot = f"PL-{20000 + number}", job.pick(arm1=1, arm2=1, arm3=1)
        start = number * 60
        lines.append((start, f"INFO  {robot} started plate {plate}"))
        if job.chance(0.3):
            lines.append((start + 20, f"WARN  {robot} tip pickup failed on plate {plate}, trying again"))
        if number in (97, 341, 502):
            unfinished.append(plate)
        elif job.chance(0.05):
            failed += 1
            lines.append((start + 150, f"ERROR {robot} aborted plate {plate}: clot detected"))
        else:
            lines.append((start + job.random.randrange(100, 400), f"INFO  {robot} finished plate {plate}"))

    @job.reads
    def get_robot_log() -> str:
        """The pipetting robots' log of last night's run, which has ended."""
        return "\n".join(
            f"[{at // 3600:02}:{at // 60 % 60:02}:{at % 60:02}] {text}" for at, text in sorted(lines)
        )

    @job.writes
    def quarantine_plate(plate: str) -> str:
        """Hold back a plate's results until someone has checked it."""
        job.did("quarantine", plate)
        return f"{plate} is in quarantine."

    job.ask(
        "Some plates were started last night but then neither finished nor aborted. Quarantine "
        "those and list them. Also, how many plates were aborted?",
        effects=[("quarantine", plate) for plate in unfinished],
        answer=[*unfinished, failed],
    )


class Shift(BaseModel):
    date: str
    kind: str


class Rota(BaseModel):
    staff_number: str
    shifts: list[Shift]


def reshaping(job):
    days = [f"2025-10-{day:02}" for day in range(6, 20)]
    kinds = {"E": "early", "L": "late", "N": "night"}
    rows, shifts = [], []
    for number in range(45):
        staff = f"{number * 13 + 40:05}"
        row = {"staff_number": staff, "name": ", ".join(reversed(job.person().split()))}
        for day in days:
            code = job.random.choice(["E", "L", "N", "", "", "AL" if number > 9 else ""])
            row[day] = code
            if code in kinds:
                shifts.append(("shift", staff, day, kinds[code]))
        rows.append(row)

    @job.reads
    def read_rota_sheet() -> str:
        """The ward's rota spreadsheet as CSV, with a row for each nurse and a column for each day."""
        return csv_text(rows)

    @job.writes
    def upload_rotas(rotas: list[Rota]) -> str:
        """Add shifts to the payroll system.

        Args:
            rotas: One entry for each nurse. A shift's kind is early, late or night.
        """
        for rota in rotas:
            for shift in rota.shifts:
                job.did("shift", rota.staff_number, shift.date, shift.kind)
        return "Uploaded."

    job.ask(
        "Get the rota sheet into payroll. E, L and N are early, late and night; anything else isn't a shift. "
        "How many night shifts are there?",
        effects=shifts,
        answer=[sum(shift[3] == "night" for shift in shifts)],
    )


def dataframes(job):
    turbines = [f"T{number:02}" for number in range(1, 25)]
    readings = pd.DataFrame(
        {
            "time": pd.Timestamp("2025-02-01") + pd.Timedelta(hours=hour),
            "turbine": turbine,
            "wind_ms": (wind := round(job.random.uniform(3, 14), 1)),
            "power_kw": round(wind * (95 if turbine in ("T07", "T19") else 150) + job.random.uniform(-40, 40))
            if job.chance(0.97)
            else None,
        }
        for hour in range(168)
        for turbine in turbines
    )

    @job.reads
    def load_readings() -> pd.DataFrame:
        """Load last week's hourly readings of every wind turbine."""
        return readings

    @job.reads
    def drop_gaps(readings: pd.DataFrame) -> pd.DataFrame:
        """Remove the readings that lack a value."""
        return readings.dropna()

    @job.reads
    def rate_turbines(readings: pd.DataFrame) -> pd.DataFrame:
        """Each turbine's `efficiency`: its output as a share of what the wind allowed. Takes no gaps."""
        if readings.isna().any(axis=None):
            raise ValueError("The readings have gaps.")
        sums = readings.groupby("turbine")[["power_kw", "wind_ms"]].sum()
        return (sums["power_kw"] / sums["wind_ms"] / 160).round(3).to_frame("efficiency")

    @job.writes
    def schedule_inspection(turbine: str) -> str:
        """Send a crew to inspect a turbine."""
        job.did("inspect", turbine)
        return "Scheduled."

    job.ask(
        "Rate the turbines on last week's readings and schedule an inspection for any whose efficiency is "
        "under 0.8. Which are they, and how many readings had to be dropped for gaps?",
        effects=[("inspect", "T07"), ("inspect", "T19")],
        answer=["T07", "T19", int(readings["power_kw"].isna().sum())],
    )


def merged_dataframes(job):
    tables = {
        "runners": pd.DataFrame(
            {"bib": bib, "club": job.pick(Harriers=3, Striders=3, Pacers=2) if job.chance(0.7) else None}
            for bib in range(1, 1501)
        ),
        "finishes": pd.DataFrame(
            {"bib": bib, "minutes": round(job.random.uniform(68, 170), 1)}
            for bib in job.random.sample(range(1, 1501), 1387)
        ),
    }

    @job.reads
    def load_table(name: str) -> pd.DataFrame:
        """Load a table of the half marathon: runners (bib, club) or finishes (bib, minutes)."""
        return tables[name]

    @job.reads
    def merge_tables(left: pd.DataFrame, right: pd.DataFrame, on: str, how: str = "inner") -> pd.DataFrame:
        """Join two tables on a column. `how` is inner, left, right or outer."""
        return left.merge(right, on=on, how=how)

    @job.writes
    def archive_results(results: pd.DataFrame) -> str:
        """Store the race's results in the federation's archive."""
        job.did("archive", sorted(results.columns), sorted(results["bib"]), int(results["minutes"].count()))
        return "Stored as RACE-0918."

    everyone = merge_tables(tables["runners"], tables["finishes"], "bib", "left")
    striders = everyone[everyone["club"] == "Striders"]
    job.ask(
        "Archive one table of all the half marathon's runners with their clubs and times, including "
        "those who didn't finish. Then tell me the archive's reference, and how many Striders "
        "finished in under 100 minutes.",
        effects=[("archive", ["bib", "club", "minutes"], list(range(1, 1501)), 1387)],
        answer=["RACE-0918", int((striders["minutes"] < 100).sum())],
    )


SERVICES = {
    "housing": "tenancy applicant rent_account repair inspection block garage complaint key_fob contractor",
    "roads": "pothole closure gritting_route bridge sign roadworks_permit crossing drain camera cycle_lane",
    "waste": "bin_order bulky_pickup recycling_site truck crew missed_pickup skip dump_report depot tip",
    "parks": "tree bench playground allotment_site pitch event pond flower_bed memorial ranger",
    "parking": "bay zone meter season_ticket appeal warden car_park blue_badge suspension tariff",
    "leisure": "member class instructor pool locker hall voucher course kiosk team",
}


def many_tools(job):
    streets = [{"name": "Alder Close", "round": "R14"}, {"name": "Quarry Road", "round": "R22"}]
    rounds = [
        {"round": "R14", "refuse": "Monday", "recycling": "Wednesday", "garden": None},
        {"round": "R22", "refuse": "Tuesday", "recycling": "Friday", "garden": "Thursday"},
    ]

    @job.reads
    def waste_look_up_street(name: str) -> dict:
        """Find which collection round serves a street."""
        return find(streets, "name", name)

    @job.reads
    def waste_get_round_schedule(round_id: str) -> dict:
        """The weekdays on which a round empties each kind of bin."""
        return find(rounds, "round", round_id)

    add_other_tools(job, SERVICES)
    job.ask("On which day is the recycling collected in Quarry Road?", answer=["Friday"])


class Lamp(TypedDict):
    lamp_id: str
    state: str
    open_work_order: str | None


def many_tools_bulk(job):
    lamps = [
        Lamp(
            lamp_id=f"SL-{3000 + number}",
            state=(state := job.pick(working=85, dark=15)),
            open_work_order=f"WO-{number}" if state == "dark" and job.chance(0.3) else None,
        )
        for number in range(360)
    ]
    lamps[287].update(state="flickering", open_work_order=None)

    @job.reads
    def roads_list_street_lights(district: str) -> list[Lamp]:
        """List a district's street lights and the state that each last reported."""
        return lamps if district.lower() == "eastfield" else []

    @job.writes
    def roads_raise_lighting_work_order(lamp_id: str) -> dict:
        """Send an electrician to repair a street light."""
        lamp = find(lamps, "lamp_id", lamp_id)
        lamp["open_work_order"] = f"WO-{lamp_id[3:]}"
        job.did("repair", lamp_id)
        return {"work_order": lamp["open_work_order"]}

    add_other_tools(job, SERVICES)
    broken = [lamp["lamp_id"] for lamp in lamps if lamp["state"] != "working" and not lamp["open_work_order"]]
    job.ask(
        "Get every street light in Eastfield that isn't working properly repaired, unless a repair "
        "is already ordered. How many new orders is that?",
        effects=[("repair", lamp) for lamp in broken],
        answer=[len(broken)],
    )


def reading(job):
    coming = [
        "We would love to come, and have already booked the train.",
        "I can't wait! Nothing could keep me away.",
        "I thought I would have to miss it, but my trip was moved, so count me in.",
        "Yes from me. Sorry that it took so long to reply.",
        "Wouldn't miss it. No need for a parking space.",
    ]
    closings = ["Thank you for organising it all.", "It has been far too long.", "Love to the whole choir."]
    answers = defaultdict(lambda: job.random.choice(coming))
    answers[8] = "How lovely, and yes, I had it in my diary. Alas, my operation now falls on that very day."
    answers[31] = "I will be raising a glass to you all from Lisbon that evening. Do send photos."
    answers[47] = "Count me in for the next one; this time the harvest has to come first."
    replies = [
        {"guest": f"G-{200 + n}", "from": job.person(), "body": f"{answers[n]} {job.random.choice(closings)}"}
        for n in range(55)
    ]

    @job.reads
    def read_replies() -> list[dict]:
        """Read the replies to the invitation to the choir's reunion dinner."""
        return replies

    @job.writes
    def release_seat(guest: str) -> str:
        """Give a guest's seat to the waiting list, by the guest's id."""
        job.did("release", find(replies, "guest", guest)["guest"])
        return "Released."

    job.ask(
        "Release the seats of everyone who has replied that they won't be at the reunion dinner. How many of "
        "those who replied are coming?",
        effects=[("release", replies[place]["guest"]) for place in (8, 31, 47)],
        answer=[len(replies) - 3],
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
