"""The jobs to tune on, model-labelled: the work of a company that sells online."""

import json
from collections import Counter

import pandas as pd
from pydantic import BaseModel
from typing_extensions import TypedDict

from evals.jobs.data import add_other_tools, csv_text, find
from evals.jobs.job import Stating


def one_call(job):
    orders = [
        {
            "order_id": f"A-{number}",
            "status": "shipped",
            "carrier": job.pick(DHL=1, UPS=1, FedEx=1),
            "tracking_number": f"JD{job.random.randrange(10**9, 10**10)}",
        }
        for number in range(7000, 7100)
    ]

    @job.reads
    def get_order(order_id: str) -> dict:
        """Look up an order and its shipment."""
        return find(orders, "order_id", order_id)

    order = get_order("A-7042")
    job.ask(
        "Who is carrying order A-7042, and what's the tracking number?",
        answer=[order["carrier"], order["tracking_number"]],
    )


class Ticket(TypedDict):
    id: int
    subject: str
    status: str
    assignee: str | None
    updated: str
    tags: list[str]


def filtering(job):
    subjects = ["Cannot log in", "Invoice is wrong", "Export times out", "Parcel is late", "Change my plan"]
    tickets = [
        Ticket(
            id=4000 + number,
            subject=job.random.choice(subjects),
            status=job.pick(open=55, pending=20, closed=25),
            assignee=None if number > 12 and job.chance(0.3) else job.person(),
            updated=job.day("2025-01-01", 120),
            tags=job.random.sample(["billing", "web", "mobile", "vip"], job.random.randrange(3)),
        )
        for number in range(500)
    ]
    tickets[311].update(status="reopened", assignee=None, updated="2025-01-20")
    tickets[402].update(status="open", assignee=None, updated="2025-02-02", tags=["web", "legal-hold"])

    @job.reads
    def list_tickets() -> list[Ticket]:
        """List all support tickets."""
        return tickets

    @job.writes
    def close_ticket(ticket_id: int) -> str:
        """Close a ticket and notify the customer."""
        find(tickets, "id", ticket_id)["status"] = "closed"
        job.did("close", ticket_id)
        return f"Ticket {ticket_id} is closed."

    @job.writes
    def post_message(channel: str, text: str) -> str:
        """Post a message to a team channel, such as #general."""
        job.did("post", channel.lstrip("#"), text)
        return "Posted."

    stale = [
        ticket["id"]
        for ticket in tickets
        if ticket["status"] != "closed" and ticket["assignee"] is None and ticket["updated"] < "2025-04-01"
        if "legal-hold" not in ticket["tags"]
    ]
    job.ask(
        "Close every ticket that isn't closed yet, has nobody assigned and was last updated before 1 April "
        "2025, except any tagged legal-hold. Then tell #support, and me, how many you closed.",
        effects=[*(("close", number) for number in stale), ("post", "support", Stating(len(stale)))],
        answer=[len(stale)],
    )


def joins(job):
    customers = [
        {"id": number, "name": job.person(), "country": job.pick(Germany=5, France=4, Spain=4, Poland=3)}
        for number in range(1, 241)
    ]
    for customer in job.random.sample(customers[20:], 9):
        del customer["country"]
    orders = [
        {
            "order": f"A-{number}",
            "customer_id": job.random.randrange(1, 241) if job.chance(0.95) else None,
            "status": job.pick(paid=85, cancelled=10, refunded=5),
            "total_eur": round(job.random.uniform(8, 400), 2),
        }
        for number in range(1000, 2200)
    ]

    @job.reads
    def list_customers() -> list[dict]:
        """List all customers with their country."""
        return customers

    @job.reads
    def export_orders() -> str:
        """Export this year's orders as CSV. Guest orders have no customer."""
        return csv_text(orders)

    countries = {customer["id"]: customer.get("country") for customer in customers}
    revenue = Counter()
    for order in orders:
        if order["status"] == "paid":
            revenue[countries.get(order["customer_id"])] += order["total_eur"]
    unplaced = revenue.pop(None)
    job.ask(
        "Counting paid orders only, which country brought in the most this year, and how much? And how much "
        "can't be placed in any country? To the cent, please.",
        answer=[*revenue.most_common(1)[0], unplaced],
    )


class Account(BaseModel):
    login: str
    role: str
    active: bool
    two_factor: str | None


class AccountPage(BaseModel):
    accounts: list[Account]
    next_cursor: str | None


def paging(job):
    accounts = [
        Account(
            login=f"{job.person().split()[1].lower()}{number}",
            role=job.pick(member=80, viewer=20),
            active=job.chance(0.85),
            two_factor=job.pick(app=3, sms=1) if job.chance(0.8) else None,
        )
        for number in range(640)
    ]
    for number, active, method in [
        (7, True, "app"),
        (230, False, None),
        (388, True, None),
        (633, True, None),
    ]:
        accounts[number] = Account(
            login=accounts[number].login, role="admin", active=active, two_factor=method
        )
    cursors = [None, *(f"{job.random.getrandbits(40):010x}" for _ in range(6)), None]

    @job.reads
    def list_accounts(cursor: str | None = None) -> AccountPage:
        """List staff accounts, 100 at a time.

        Args:
            cursor: The next_cursor of the page before. Leave it out for the first page.
        """
        if cursor not in cursors:
            raise ValueError("Unknown cursor.")
        page = cursors.index(cursor)
        return AccountPage(accounts=accounts[page * 100 : page * 100 + 100], next_cursor=cursors[page + 1])

    exposed = [account for account in accounts if account.active and account.two_factor is None]
    job.ask(
        "How many active staff accounts have no two-factor method? Name any admins among them.",
        answer=[len(exposed), *(account.login for account in exposed if account.role == "admin")],
    )


def bulk_effects(job):
    invoices = []
    for number in range(320):
        amount = job.random.randrange(40, 3000)
        invoice = {
            "number": f"INV-{2000 + number}",
            "due": job.day("2025-04-01", 90),
            "amount": amount,
            "paid": job.random.choice([0, 0, amount, amount, amount // 2]),
            "email": f"office@client{number}.example",
        }
        if number > 8 and job.chance(0.2):
            invoice["billing_email"] = f"billing@client{number}.example"
        invoices.append(invoice)

    @job.reads
    def list_invoices() -> list[dict]:
        """List this quarter's invoices. Amounts are in whole euros."""
        return invoices

    @job.writes
    def send_reminder(invoice_number: str, to: str, outstanding: int) -> dict:
        """Email a payment reminder.

        Args:
            invoice_number: The invoice that it is about.
            to: The recipient's address.
            outstanding: The euros that are still owed.
        """
        find(invoices, "number", invoice_number)
        job.did("remind", invoice_number, to, outstanding)
        return {"sent": True, "message_id": f"msg_{invoice_number[4:]}"}

    reminders = [
        ("remind", one["number"], one.get("billing_email", one["email"]), one["amount"] - one["paid"])
        for one in invoices
        if one["due"] < "2025-06-01" and one["paid"] < one["amount"]
    ]
    job.ask(
        "Send a reminder for each invoice that was due before 1 June 2025 and isn't fully paid. Use the "
        "client's billing email where we have one. How many went out, and how much is owed on them in all?",
        effects=reminders,
        answer=[len(reminders), sum(reminder[3] for reminder in reminders)],
    )


class Payout(TypedDict):
    seller_id: str
    amount_cents: int
    approved: bool


def partial_failure(job):
    payouts = [
        Payout(
            seller_id=f"S-{300 + n}", amount_cents=job.random.randrange(900, 90000), approved=job.chance(0.85)
        )
        for n in range(80)
    ]
    approved = [payout for payout in payouts if payout["approved"]]
    closed = [approved[9]["seller_id"], approved[41]["seller_id"]]
    busy = {approved[place]["seller_id"] for place in (17, 30, 55)}

    @job.reads
    def list_payouts() -> list[Payout]:
        """List what each seller earned last week."""
        return payouts

    @job.writes
    def pay_seller(seller_id: str, amount_cents: int) -> dict:
        """Transfer money to a seller's bank account. This cannot be undone."""
        find(payouts, "seller_id", seller_id)
        if seller_id in closed:
            raise ValueError("The bank account is closed. No money was sent.")
        if seller_id in busy:
            busy.remove(seller_id)
            raise ConnectionError("The bank is busy. No money was sent; try again.")
        job.did("pay", seller_id, amount_cents)
        return {"transfer_id": f"tr_{seller_id[2:]}"}

    paid = [
        ("pay", one["seller_id"], one["amount_cents"]) for one in approved if one["seller_id"] not in closed
    ]
    job.ask(
        "Pay out last week's approved payouts, retrying any that fail for a passing reason. Tell me how many "
        "sellers got their money and who couldn't be paid.",
        effects=paid,
        answer=[len(paid), *closed],
    )


def long_log(job):
    lines, errors = [], Counter()
    for second in range(1800):
        path = "/api/" + job.pick(search=8, cart=4, checkout=2, login=3, reviews=3)
        status = job.random.choice([200] * 9 + [404])
        if job.chance(0.4 if path == "/api/checkout" and second > 900 else 0.03):
            status = job.random.choice([500, 502, 503])
            errors[path] += 1
        time = f"2025-05-06T09:{second // 60:02}:{second % 60:02}Z"
        lines.append(
            f"{time} GET {path}?s={job.random.randrange(999)} {status} {job.random.randrange(9, 700)}ms"
        )
        if status == 500:
            lines += ["Traceback (most recent call last):", "  TimeoutError: no connection after 500 ms"]
        if second in (140, 900, 1500):
            lines.append(f"{time} deploy finished release=rel-{job.random.getrandbits(24):06x}")
    release = [line for line in lines if "deploy" in line][1].partition("=")[2]

    @job.reads
    def read_gateway_log() -> str:
        """The API gateway's log for the last half hour."""
        return "\n".join(lines)

    @job.writes
    def open_incident(endpoint: str, error_count: int) -> dict:
        """Open an incident and page whoever is on call.

        Args:
            endpoint: The path without its query, such as /api/users.
            error_count: How many requests to it failed.
        """
        job.did("incident", endpoint, error_count)
        return {"incident": "INC-5521"}

    job.ask(
        "Find the endpoint with the most 5xx responses in the gateway log and open an incident for it with "
        "that count. Give me the incident's id, and the release that went out just before its "
        "errors shot up.",
        effects=[("incident", *errors.most_common(1)[0])],
        answer=["INC-5521", release],
    )


class Subscriber(TypedDict):
    email: str
    name: str
    company: str


def reshaping(job):
    companies, subscribers = [], []
    for number in range(90):
        company = {"company": f"{job.person().split()[1]} Trading {number}", "contacts": []}
        for place in range(job.random.randrange(1, 6)):
            first, last = job.person().split()
            email = f"{first}.{last}{place}@firm{number}.example" if number < 3 or job.chance(0.9) else None
            contact = {"name": {"first": first, "last": last}, "email": email}
            if number < 3 or job.chance(0.9):
                contact["consent"] = {"newsletter": job.chance(0.7)}
                if email and contact["consent"]["newsletter"]:
                    subscribers.append(("subscribe", email.lower(), f"{first} {last}", company["company"]))
            company["contacts"].append(contact)
        companies.append(company)

    @job.reads
    def export_crm() -> str:
        """Export all companies and their contacts as JSON."""
        return json.dumps({"exported": "2025-05-06", "companies": companies})

    @job.writes
    def import_subscribers(subscribers: list[Subscriber]) -> dict:
        """Add people to the newsletter. Each gets a welcome email."""
        for one in subscribers:
            job.did("subscribe", one["email"], one["name"], one["company"])
        return {"imported": len(subscribers)}

    job.ask(
        "Import the CRM contacts who agreed to the newsletter and have an email address. Addresses go in "
        "lower case, and names as 'First Last'. How many was that?",
        effects=subscribers,
        answer=[len(subscribers)],
    )


def dataframes(job):
    sales = pd.DataFrame(
        {
            "day": pd.Timestamp(job.day("2024-01-01", 366)),
            "channel": job.pick(web=6, app=3, phone=1),
            "category": job.pick(garden=3, kitchen=4, lighting=2, toys=3, office=2)
            if job.chance(0.98)
            else None,
            "revenue": round(job.random.uniform(5, 300), 2),
        }
        for _ in range(5000)
    )

    @job.reads
    def load_sales(year: int) -> pd.DataFrame:
        """Load a year's sales, one row for each, with day, channel, category and revenue."""
        return sales[sales["day"].dt.year == year]

    @job.reads
    def keep_rows(table: pd.DataFrame, column: str, values: list[str]) -> pd.DataFrame:
        """Keep the rows whose column has one of the values."""
        return table[table[column].isin(values)]

    @job.reads
    def sum_by(table: pd.DataFrame, group: str, column: str) -> pd.DataFrame:
        """Add up a column for each value of the group column. Rows with no group are left out."""
        return table.groupby(group, as_index=False)[column].sum().round(2)

    @job.writes
    def publish_table(table: pd.DataFrame, title: str) -> str:
        """Publish a table on the company dashboard."""
        job.did("publish", title, sorted(table.to_numpy().tolist(), key=str))
        return f"Published {len(table)} rows."

    online = keep_rows(sales, "channel", ["web", "app"])
    totals = sum_by(online, "category", "revenue").to_numpy().tolist()
    job.ask(
        "Publish 2024's revenue by category, for the web and app channels together, under the title 'Online "
        "2024'. Which category leads? And how much of those channels' revenue has no category, to the cent?",
        effects=[("publish", "Online 2024", totals)],
        answer=[max(totals, key=lambda row: row[1])[0], online[online["category"].isna()]["revenue"].sum()],
    )


SERVICES = {
    "billing": "invoice coupon credit_note subscription plan tax_rate dispute payment_link quote payout",
    "crm": "lead contact company deal note task call campaign segment pipeline",
    "helpdesk": "ticket macro article agent queue survey refund_request chat tag trigger",
    "shop": "product variant collection discount gift_card review cart page redirect theme",
    "warehouse": "shipment return pallet bin supplier purchase_order carrier label pick_list stock_count",
    "people": "employee team leave_request expense payslip candidate interview goal contract office",
}


def many_tools(job):
    charges = [
        {
            "id": f"ch_{job.random.getrandbits(32):08x}",
            "order": f"A-{5100 + number * 7}",
            "amount_cents": job.random.randrange(900, 20000),
            "state": "succeeded",
            "created": f"2025-03-{number + 1:02}T10:15:00Z",
        }
        for number in range(24)
    ]
    double = charges[15] | {"id": "ch_5be0c1d7", "created": "2025-03-16T10:15:04Z"}
    declined = charges[6] | {"id": "ch_90aa41f2", "state": "failed", "created": "2025-03-07T10:14:10Z"}
    charges = sorted([*charges, double, declined], key=lambda charge: charge["created"])
    customers = [{"id": "cus_8841", "name": "Lena Okafor", "email": "lena@okafor.example"}]

    @job.reads
    def billing_find_customer(email: str) -> dict:
        """Find a paying customer by email address."""
        return find(customers, "email", email)

    @job.reads
    def billing_list_charges(customer_id: str) -> list[dict]:
        """List the card charges of one customer, oldest first."""
        find(customers, "id", customer_id)
        return charges

    @job.writes
    def billing_refund_charge(charge_id: str) -> dict:
        """Return the whole of a charge to the customer's card."""
        charge = find(charges, "id", charge_id)
        job.did("refund", charge_id)
        return {"refund_id": "re_77c2e9", "amount_cents": charge["amount_cents"]}

    add_other_tools(job, SERVICES)
    job.ask(
        "lena@okafor.example says she paid twice for one order. Refund the later of the two payments, and "
        "give me the order number and the refund's id.",
        effects=[("refund", double["id"])],
        answer=[double["order"], "re_77c2e9"],
    )


class Dependency(TypedDict):
    package: str
    version: str


def lookups(job):
    packages = ["requests", "click", "jinja2", "redis", "celery", "boto3", "numpy", "flask", "attrs", "rich"]
    repositories, locked, affected = [], {}, []
    for area in ("cart", "search", "mail", "auth", "stock", "ledger", "media", "pricing", "feeds"):
        for part in ("api", "worker", "admin", "sync", "cli"):
            name, archived = f"{area}-{part}", job.chance(0.15)
            repositories.append({"name": name, "archived": archived})
            locked[name] = [
                Dependency(
                    package=package, version=f"{job.random.randrange(1, 9)}.{job.random.randrange(20)}.0"
                )
                for package in job.random.sample(packages, 8)
            ]
            if job.chance(0.75):
                minor = job.random.choice([2, 4, 8, 9, 10, 12])
                locked[name].append(Dependency(package="imagekit", version=f"2.{minor}.0"))
                if minor < 9 and not archived:
                    affected.append(name)

    @job.reads
    def list_repositories() -> list[dict]:
        """List our repositories by name, and whether each is archived."""
        return repositories

    @job.reads
    def get_dependencies(repository: str) -> list[Dependency]:
        """The packages in a repository's lock file."""
        return locked[find(repositories, "name", repository)["name"]]

    @job.writes
    def create_issue(repository: str, title: str) -> dict:
        """Open an issue in a repository."""
        job.did("issue", repository, title)
        return {"url": f"https://code.example/{repository}/issues/1"}

    job.ask(
        "imagekit has a security hole in versions below 2.9.0. Open an issue titled 'Upgrade "
        "imagekit' in every repository that's affected and not archived, and tell me how many there were.",
        effects=[("issue", name, Stating("Upgrade imagekit")) for name in affected],
        answer=[len(affected)],
    )


def reading(job):
    harmless = [
        "Arrived a day early and looks just like the photos. The cord could be longer.",
        "This thing is fire! Best kettle I have owned, and it boils in no time.",
        "The lid is stiff and the colour is duller than I hoped. I may send it back.",
        "I was shocked at how cheap it was. No complaints after three months.",
        "Stopped working after a week. Support sent another without any fuss.",
        "Loud, but it does the job. The box was dented when it came.",
    ]
    reviews = [
        {
            "id": f"rev-{810 + n}",
            "stars": job.random.randrange(2, 6),
            "text": " ".join(job.random.sample(harmless, 2)),
        }
        for n in range(60)
    ]
    dangers = {
        13: "Nice design. The handle came away as I poured, though, and my wrist is still in a bandage.",
        37: "Boils fast. I do feel a tingle in my fingers whenever I touch the metal while it is plugged in.",
        52: "Good value, but last night the base began to smoulder and left a black ring on the counter.",
    }
    for place, text in dangers.items():
        reviews[place]["text"] = text

    @job.reads
    def list_reviews(product: str) -> list[dict]:
        """List the customer reviews of a product, by its code."""
        return reviews if product == "KT-200" else []

    @job.writes
    def escalate_review(review_id: str) -> str:
        """Send a review to the product safety team."""
        job.did("escalate", find(reviews, "id", review_id)["id"])
        return "Escalated."

    dangerous = [reviews[place]["id"] for place in dangers]
    job.ask(
        "Go through the reviews of KT-200 and escalate those that describe a danger to people. "
        "Which were they?",
        effects=[("escalate", review) for review in dangerous],
        answer=dangerous,
    )


JOBS = [
    one_call,
    filtering,
    joins,
    paging,
    bulk_effects,
    partial_failure,
    long_log,
    reshaping,
    dataframes,
    many_tools,
    lookups,
    reading,
]
