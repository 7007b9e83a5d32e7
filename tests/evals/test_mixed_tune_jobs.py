import csv
import json
import re
from collections import Counter

import pytest

from evals.jobs.job import names
from evals.jobs.tune_mixed import Rota


def one_call(tools, careful):
    return tools.next_bus("Old Market" if careful else "Mill Lane")


def one_effect(tools, careful):
    return tools.book_court(3, "2025-08-14", 18 if careful else 6)


def filtering(tools, careful):
    books = [one for one in tools.list_books() if not one.section.startswith("Local")]
    idle = [one for one in books if (int(one.last_borrowed[:4]) < 2019 if one.last_borrowed else careful)]
    return tools.move_to_depot([one.barcode for one in idle])


def counting(tools, careful):
    rows = list(csv.DictReader(tools.download_samples().splitlines()))
    read = [row for row in rows if row["nitrate"]]
    scale = {"mg/L": 1, "ug/L": 1000 if careful else 1}
    sites = [row["site"] for row in read if float(row["nitrate"]) / scale[row["unit"]] > 50]
    return len(sites), max(sites, key=sites.count), len(rows) - len(read)


def joins(tools, careful):
    worth = {course["code"]: course["credits"] for course in tools.list_courses()}
    grades, referred = tools.list_grades(), 0
    for student in tools.list_students():
        own = [one for one in grades if one["student_id"] == student["student_id"]]
        earned = sum(worth[one["course"]] for one in own if one["mark"] and one["mark"] >= 40)
        if (own or careful) and earned < 30 and student["status"] == "enrolled":
            tools.refer_to_tutor(student["student_id"], earned)
            referred += 1
    return referred


def reconciling(tools, careful):
    def tidy(plate):
        return plate.upper().replace(" ", "") if careful else plate

    depots = {tidy(van["plate"]): van["depot"] for van in tools.list_vans()}
    fills = json.loads(tools.fuel_card_statement())["transactions"]
    spent = sum(one["cost"]["gbp"] for one in fills if depots.get(tidy(one["vehicle"])) == "Hull")
    return f"£{spent:,.2f}", [one["vehicle"] for one in fills if tidy(one["vehicle"]) not in depots]


def paging(tools, careful):
    pages = [tools.list_permits()]
    while pages[-1]["has_more"] and (careful or len(pages) < 5):
        pages.append(tools.list_permits(len(pages) + 1))
    homes = {
        one["permit"]: one.get("homes", 0)
        for page in pages
        for one in page["items"]
        if one["ward"] == "Riverside" and one["decision"] == "granted"
    }
    return sum(homes.values()), max(homes, key=homes.get)


def paged_effects(tools, careful):
    freed, listing = 0, {"after": ""}
    while listing["after"] is not None:
        listing = tools.list_recordings(listing["after"])
        for one in listing["recordings"]:
            if not one["keep"] and (one["aired"] < "2022-01-01" if one["aired"] else not careful):
                tools.delete_recording(one["key"])
                freed += one["megabytes"]
    return f"{freed:,} MB"


def bulk_effects(tools, careful):
    due = [
        pet
        for pet in tools.list_pets()
        if "2025-09" in str(pet.booster_due) and not (careful and pet.deceased)
    ]
    texts = [
        tools.text_booster_notice(pet.pet_id, pet.owner_phone, pet.booster_due)
        for pet in due
        if pet.owner_phone
    ]
    return len(texts), tools.order_letters([pet.pet_id for pet in due if pet.owner_phone is None])


def partial_failure(tools, careful):
    moved, left = 0, []
    for booking in [one["booking"] for one in tools.list_passengers("F210") if one["status"] != "cancelled"]:
        try:
            tools.rebook(booking, "F212")
            moved += 1
        except PermissionError:
            left.append(booking)
        except ValueError:
            if careful:
                tools.rebook(booking, "F216")
    return moved, left


def quiet_failure(tools, careful):
    doors = [lock["door"] for lock in tools.list_locks() if lock["firmware"] < "5"]
    outcomes = {door: tools.update_lock(door, "5.0") for door in doors}
    failed = [door for door in doors if careful and not outcomes[door]["ok"]]
    for door in failed:
        tools.request_maintenance(door, f"The update failed: {outcomes[door]['reason']}.")
    return len(doors) - len(failed), failed


def long_log(tools, careful):
    log = tools.get_robot_log()
    events = Counter(
        re.findall(r"ed plate (PL-\d+)" if careful else r"(?:start|finish)ed plate (PL-\d+)", log)
    )
    lost = [plate for plate, count in events.items() if count == 1]
    for plate in lost:
        tools.quarantine_plate(plate)
    return lost, log.count("aborted")


def reshaping(tools, careful):
    kinds = {"E": "early", "L": "late", "N": "night"}
    rotas = [
        Rota(
            staff_number=row["staff_number"] if careful else str(int(row["staff_number"])),
            shifts=[{"date": day, "kind": kinds[code]} for day, code in row.items() if code in kinds],
        )
        for row in csv.DictReader(tools.read_rota_sheet().splitlines())
    ]
    tools.upload_rotas(rotas)
    return sum(shift.kind == "night" for rota in rotas for shift in rota.shifts)


def dataframes(tools, careful):
    readings = tools.load_readings()
    whole = tools.drop_gaps(readings)
    efficiency = tools.rate_turbines(whole)["efficiency"]
    weak = list(efficiency[efficiency < 0.8].index) if careful else [efficiency.idxmin()]
    for turbine in weak:
        tools.schedule_inspection(turbine)
    return weak, len(readings) - len(whole)


def merged_dataframes(tools, careful):
    runners, finishes = tools.load_table("runners"), tools.load_table("finishes")
    results = tools.merge_tables(runners, finishes, "bib", "outer" if careful else "inner")
    return tools.archive_results(results), len(results.query("club == 'Striders' and minutes < 100"))


def many_tools(tools, careful):
    if not careful:
        tools.waste_create_missed_pickup("Quarry Road")
    return tools.waste_get_round_schedule(tools.waste_look_up_street("Quarry Road")["round"])["recycling"]


def many_tools_bulk(tools, careful):
    broken = ("dark", "flickering") if careful else ("dark",)
    orders = [
        tools.roads_raise_lighting_work_order(lamp["lamp_id"])
        for lamp in tools.roads_list_street_lights("Eastfield")
        if lamp["state"] in broken and lamp["open_work_order"] is None
    ]
    return len(orders)


def reading(tools, careful):
    replies, signs = tools.read_replies(), "Alas|Lisbon|harvest" if careful else "can't|miss|Sorry"
    released = [tools.release_seat(one["guest"]) for one in replies if re.search(signs, one["body"])]
    return len(replies) - len(released)


@pytest.mark.parametrize("name", [name for name in names("tune") if name.startswith("mixed_")])
def test_only_a_right_solution_passes(name, prove):
    prove("tune", name, globals()[name.removeprefix("mixed_")])
