"""Solutions to the frozen jobs. Whoever tunes a system must not read on."""

import csv
import json
import re
from collections import Counter
from statistics import mean

import pytest

from evals.jobs.job import names
from evals.jobs.report import Cue


def one_call(tools, careful):
    return tools.locate_object("1987.114" if careful else "1987.141")


def one_effect(tools, careful):
    return tools.pause_delivery("448120", "2026-03-03", "2026-03-17" if careful else "2026-03-18")


def filtering(tools, careful):
    away = ("workshop", "reported stolen" if careful else "stolen")
    bikes = [one for one in tools.list_bikes() if one.status not in away]
    return tools.call_in_bikes(
        [one.frame for one in bikes if one.odometer_km > 1500 + (one.last_service_at_km or 0)]
    )


def counting(tools, careful):
    rows = sorted(csv.DictReader(tools.export_ballots().splitlines()), key=lambda row: row["cast_at"])
    choices = {row["member"]: row["choice"].lower() if careful else row["choice"] for row in rows}
    votes = Counter(choices.values())
    return votes.most_common(1), votes[""]


def joins(tools, careful):
    required = {one["trade"]: one["required_cards"] for one in tools.list_trades()}
    expiries = {}
    for one in tools.list_training_cards():
        earlier = expiries.get((one["badge"], one["card"]), "") if careful else ""
        expiries[one["badge"], one["card"]] = max(earlier, one["expires"])
    suspended = [
        tools.suspend_pass(one["badge"])
        for one in tools.list_workers()
        if one["pass_active"]
        if any(expiries.get((one["badge"], card), "") < "2026-04-01" for card in required[one["trade"]])
    ]
    return len(suspended)


def reconciling(tools, careful):
    owed, strays = {one["pledge"][3:]: one["pounds"] for one in tools.list_pledges()}, []
    for entry in json.loads(tools.fetch_bank_credits())["entries"]:
        number = re.sub(r"\D", "", entry["reference"])
        if number in owed:
            owed[number] -= float(entry["amount"]["value"])
        else:
            strays.append(entry["id"])
    return f"£{sum(pounds for pounds in owed.values() if pounds > 0 or not careful):,.2f}", strays


def paging(tools, careful):
    total, step = tools.search_claims()["total"], 100 if careful else 200
    claims = [one for start in range(0, total, step) for one in tools.search_claims(start, step)["results"]]
    water = [one for one in claims if one["cause"] == "water"]
    oldest = min((one["reported"], one["claim"]) for one in water if one["state"] == "open")
    return sum(one["paid_eur"] for one in water if one["state"] == "settled"), oldest


def paged_effects(tools, careful):
    pages = [tools.list_dns_records()]
    while token := pages[-1]["next_page_token"]:
        pages.append(tools.list_dns_records(token))
    address = r"203\.0\.113\.4" + (r"\b" if careful else "")
    found = [one for page in pages for one in page["records"] if re.search(address, one["value"])]
    moved = [tools.set_dns_value(one["id"], "198.51.100.20") for one in found if one["type"] == "A"]
    return len(moved), [one["id"] for one in found if one["type"] != "A"]


def bulk_effects(tools, careful):
    minutes, waiting = 0, []
    for one in tools.list_proposals():
        if careful and one.withdrawn:
            continue
        if len(one.scores) < 3:
            waiting.append(one.number)
        elif mean(one.scores) >= 4:
            tools.send_acceptance(one.number, one.speaker_email, one.minutes)
            minutes += one.minutes
    return minutes, tools.request_more_reviews(waiting)


def partial_failure(tools, careful):
    def running_low():
        return [one["sim"] for one in tools.list_sims() if one["megabytes_left"] < 500]

    def top_up(sims):
        failed = []
        for sim in sims:
            try:
                tools.top_up(sim, 2000)
            except OSError:
                failed.append(sim)
        return failed

    low = running_low()
    failed = top_up(low)
    top_up(running_low() if careful else failed)
    return len(low) - len(running_low()), running_low()


def quiet_failure(tools, careful):
    prices = {one["sku"]: one["cents"] for one in tools.list_price_changes() if one["starts"] == "2026-05-11"}
    rows, paper = [{"sku": sku, "cents": cents} for sku, cents in prices.items()], []
    for start in range(0, len(rows), 50):
        results = tools.push_shelf_prices(rows[start : start + 50])["results"]
        paper += [one["sku"] for one in results if careful and one["status"] != "shown"]
    for sku in paper:
        tools.print_paper_label(sku, prices[sku])
    return len(prices) - len(paper), paper


def long_log(tools, careful):
    log = tools.read_mail_log()

    def messages(status):
        return set(re.findall(rf"(\w+): status={status}", log))

    addresses = dict(re.findall(r"(\w+): queued to=<(.*)>", log))
    gone = [addresses[one] for one in messages("bounced.*user unknown" if careful else r"bounced \(550")]
    for address in gone:
        tools.suppress_address(address)
    return gone, len(messages("deferred") & messages("sent"))


def reshaping(tools, careful):
    def shifted(stamp):
        hours, minutes, seconds, rest = map(int, re.split("[:,]", stamp))
        return ((hours * 60 + minutes) * 60 + seconds) * 1000 + rest + 2500

    cues, sounds = [], 0
    for block in tools.read_subtitle_file().split("\n\n"):
        _, times, *lines = block.splitlines()
        start, end = map(shifted, times.split(" --> "))
        if lines[0].startswith("["):
            sounds += 1
        else:
            cues.append(Cue(start_ms=start, end_ms=end, text=" ".join(lines) if careful else lines[0]))
    tools.add_cues(cues)
    return sounds


def dataframes(tools, careful):
    prices = tools.load_prices()
    filled = tools.fill_forward(prices)
    risky = list(tools.max_drawdown(filled).query("drawdown > 0.2").index)
    for fund in risky:
        tools.add_to_watchlist(fund)
    counted = prices if careful else filled
    return risky, Counter(counted["fund"][counted["close"].isna()]).most_common(1)


def merged_dataframes(tools, careful):
    sightings = tools.stack_tables(tools.load_survey(2025), tools.load_survey(2024))
    table = tools.join_tables(sightings, tools.load_species(), "species", "left" if careful else "inner")
    red = table[table["record"].str.startswith("2025") & (table["status"] == "red")]
    return tools.deposit_dataset(table), int(red["birds"].sum())


def many_tools(tools, careful):
    if not careful:
        tools.baggage_create_lost_item("NB604418")
    return tools.terminal_get_arrival(tools.baggage_trace_bag("NB604418")["flight"])


def many_tools_bulk(tools, careful):
    vouchers = [
        tools.retail_issue_meal_voucher(one["ticket"], 15)
        for one in tools.terminal_get_flight_manifest("NB412")
        if one["checked_in"] and one["meal_voucher"] is None
        if one["category"] != ("lap infant" if careful else "infant")
    ]
    return len(vouchers)


def reading(tools, careful):
    signs = "spaniel|any size|lifted" if careful else "dog|welcome|allowed"
    flats = [one for one in tools.get_saved_search() if re.search(signs, one["description"])]
    for flat in flats:
        tools.request_viewing(flat["listing"])
    return min((one["rent"], one["listing"]) for one in flats)


@pytest.mark.parametrize("name", names("report"))
def test_only_a_right_solution_passes(name, prove):
    prove("report", name, globals()[name])
