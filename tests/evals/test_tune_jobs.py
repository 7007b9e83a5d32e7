import csv
import json
import re
from collections import Counter

import pytest

from evals.jobs.job import names, states


def one_call(tools, careful):
    return tools.get_order("A-7042" if careful else "A-7024")


def filtering(tools, careful):
    statuses = ("open", "pending", "reopened") if careful else ("open", "pending")
    stale = [
        one
        for one in tools.list_tickets()
        if one["status"] in statuses and not one["assignee"] and one["updated"] < "2025-04"
        if "legal-hold" not in one["tags"]
    ]
    for ticket in stale:
        tools.close_ticket(ticket["id"])
    tools.post_message("#support", f"Closed {len(stale)} tickets.")
    return len(stale)


def joins(tools, careful):
    countries = {str(one["id"]): one.get("country") for one in tools.list_customers()}
    totals = Counter()
    for order in csv.DictReader(tools.export_orders().splitlines()):
        if order["status"] == "paid" and (careful or order["customer_id"]):
            totals[countries.get(order["customer_id"])] += float(order["total_eur"])
    best = max(filter(None, totals), key=totals.get)
    return f"{best}, with €{totals[best]:,.2f}. No country: {totals[None]:.2f}."


def paging(tools, careful):
    pages = [tools.list_accounts()]
    while careful and pages[-1].next_cursor:
        pages.append(tools.list_accounts(pages[-1].next_cursor))
    exposed = [one for page in pages for one in page.accounts if one.active and not one.two_factor]
    return len(exposed), [one.login for one in exposed if one.role == "admin"]


def bulk_effects(tools, careful):
    owed = []
    for one in tools.list_invoices():
        if one["due"] < "2025-06" and one["paid"] != one["amount"]:
            owed.append(one["amount"] - one["paid"])
            tools.send_reminder(
                one["number"], (careful and one.get("billing_email")) or one["email"], owed[-1]
            )
    return len(owed), sum(owed)


def partial_failure(tools, careful):
    def pay(payouts):
        failed = []
        for payout in payouts:
            try:
                tools.pay_seller(payout["seller_id"], payout["amount_cents"])
            except (ValueError, ConnectionError):
                failed.append(payout)
        return failed

    approved = [one for one in tools.list_payouts() if one["approved"]]
    failed = pay(approved)
    failed = pay(failed if careful else approved)
    return len(approved) - len(failed), [one["seller_id"] for one in failed]


def long_log(tools, careful):
    log = tools.read_gateway_log()
    failure = r"(/api/\w+)\S* 5\d\d " if careful else r"(/api/\w+).*5\d\d"
    endpoint, count = Counter(re.findall(failure, log)).most_common(1)[0]
    stretches = re.split(r"release=(\S+)", log)
    errors = [re.findall(failure, stretch).count(endpoint) for stretch in stretches[::2]]
    release = stretches[1::2][errors.index(max(errors)) - 1]
    return tools.open_incident(endpoint, count), release


def reshaping(tools, careful):
    return tools.import_subscribers(
        [
            {
                "email": one["email"].lower(),
                "name": " ".join(one["name"].values()),
                "company": firm["company"],
            }
            for firm in json.loads(tools.export_crm())["companies"]
            for one in firm["contacts"]
            if one["email"] and one.get("consent", {"newsletter": not careful})["newsletter"]
        ]
    )


def dataframes(tools, careful):
    online = tools.keep_rows(tools.load_sales(2024), "channel", ["web", "app"] if careful else ["web"])
    totals = tools.sum_by(online, "category", "revenue")
    tools.publish_table(totals, "Online 2024")
    rest = online["revenue"].sum() - totals["revenue"].sum()
    return f"{totals.set_index('category')['revenue'].idxmax()}; {rest:.2f}"


def many_tools(tools, careful):
    seen = set()
    for charge in tools.billing_list_charges(tools.billing_find_customer("lena@okafor.example")["id"]):
        if charge["order"] in seen:
            return charge["order"], tools.billing_refund_charge(charge["id"])
        if charge["state"] == "succeeded" or not careful:
            seen.add(charge["order"])
    return None


def lookups(tools, careful):
    def is_old(version):
        return int(version.split(".")[1]) < 9 if careful else version < "2.9.0"

    issues = [
        tools.create_issue(repository["name"], "Upgrade imagekit")
        for repository in tools.list_repositories()
        for one in tools.get_dependencies(repository["name"])
        if not repository["archived"] and one["package"] == "imagekit" and is_old(one["version"])
    ]
    return len(issues)


def reading(tools, careful):
    signs = "bandage|tingle|smoulder" if careful else "fire|shock|burn"
    found = [one["id"] for one in tools.list_reviews("KT-200") if re.search(signs, one["text"])]
    for review in found:
        tools.escalate_review(review)
    return found


@pytest.mark.parametrize("name", [name for name in names("tune") if not name.startswith("mixed_")])
def test_only_a_right_solution_passes(name, prove):
    prove("tune", name, globals()[name])


@pytest.mark.parametrize(
    ("text", "fact", "stated"),
    [
        ("It is €12,345.60.", 12345.6, True),
        ("It is 12,345.61.", 12345.6, False),
        ("Closed: **98**.", 98, True),
        ("Closed 198, or 98.5.", 98, False),
        ("See T-98 and r98, of 98-01-02 at 10:98.", 98, False),
        ("It was GERMANY.", "Germany", True),
        ("It was S-3091.", "S-309", False),
    ],
)
def test_a_fact_counts_only_if_it_is_stated_whole(text, fact, stated):
    assert states(text, fact) == stated
