"""Chains of real tools. The questions and their answers are model-labelled.

The local model's prompt was tuned on "tune". The failures on "report" were known by then, so
`fresh_pipelines.py` has the questions that took no part at all.
"""

import re
import statistics
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from evals.cases import Case
from examples import calculator, sales

ROUNDS = 6


def answers(right):
    """A tool has to return the value, and the answer has to state it."""

    def score(attempt):
        returned = any(
            isinstance(value, str | int | float) and value == right for *_, value in attempt.executed
        )
        if isinstance(right, str):
            return int(returned and right.lower() in attempt.answer.lower())
        numbers = re.findall(r"-?\d+(?:\.\d+)?", attempt.answer.replace(",", ""))
        return int(returned and right in map(float, numbers))

    return score


def plots(column, equals, total, by, path):
    def score(attempt):
        table = pd.read_csv("sales.csv")
        right = table[table[column] == equals].groupby(by)[total].sum()
        drawn = [
            given["totals"] for name, given, _ in attempt.executed if name == "plot" and given["path"] == path
        ]
        return int(bool(drawn) and drawn[-1].equals(right) and Path(path).exists())

    return score


def stops_after(*names):
    """Just these tools have to run. The question asks for no more, though another could take the result."""
    return lambda attempt: int([name for name, *_ in attempt.executed] == list(names))


def counts_west(attempt):
    return answers(int((pd.read_csv("sales.csv")["region"] == "West").sum()))(attempt)


def fetch_page(url: str) -> str:
    """Download a web page."""
    return f"<h1>{url}</h1>" + "<p>Tea is grown on hills.</p> <a href='/more'>More</a> " * 700


def strip_tags(html: str) -> str:
    """Remove the HTML tags from a page."""
    return re.sub(r"<[^>]*>", " ", html)


def count_words(text: str) -> int:
    """Count the words in a text."""
    return len(text.split())


def find_user(email: str) -> dict:
    """Find a user. Returns id and name."""
    return {"id": 7000 + len(email), "name": "Ada Quill"}


def count_orders(user_id: int) -> int:
    """Count a user's orders."""
    return {7015: 43}.get(user_id, 0)


def count_rows(table: pd.DataFrame) -> int:
    """Count the rows of a table."""
    return len(table)


def list_guests(party: str) -> list[str]:
    """The names of a party's guests."""
    return [f"{'ABKM'[n % 4]}{'aeiou'[n % 5]}lin {n % 170}" for n in range(60 * len(party))]


def starting_with(names: list[str], letter: str) -> list[str]:
    """Keep the names that start with a letter."""
    return [name for name in names if name.startswith(letter)]


def count_names(names: list[str]) -> int:
    """Count names."""
    return len(names)


def get_lap_times(driver: str) -> list[int]:
    """A driver's lap times, in seconds."""
    return [n * len(driver) % 43 + 71 for n in range(900)]


def first_laps(times: list[int], laps: int) -> list[int]:
    """Keep the first lap times."""
    return times[:laps]


def add_up(times: list[int]) -> int:
    """The sum of lap times."""
    return sum(times)


def get_distance(start: str, end: str) -> float:
    """The distance between two towns in kilometres."""
    return {("Bath", "York"): 352.0, ("Graz", "Linz"): 224.0}[start, end]


def to_miles(kilometres: float) -> float:
    """Convert kilometres to miles."""
    return kilometres * 0.625


def driving_hours(kilometres: float, speed: float) -> float:
    """How many hours a drive takes at a speed."""
    return kilometres / speed


def find_flight(number: str) -> dict:
    """Find a flight. Returns airport and gate."""
    return {"airport": "TRD", "gate": 17}


def get_delay(airport: str) -> int:
    """The delay at an airport, in minutes."""
    return {"TRD": 35}[airport]


def read_letter(sender: str) -> str:
    """The text of the last letter from a sender."""
    return f"Dear Sir, the parcel came today. Yours, {sender}. " * 300


def _tune():
    drives = [get_distance, to_miles, driving_hours]
    guests = [list_guests, starting_with, count_names]
    laps = [get_lap_times, first_laps, add_up]
    arithmetic = [calculator.add, calculator.subtract, calculator.multiply, calculator.divide]
    tables = [*sales.TOOLS, count_rows]
    return [
        (sales.QUESTION, sales.TOOLS, plots("region", "North", "revenue", "product", "chart.png")),
        (
            "From sales.csv, chart the total units of tea (column product) per region as tea.png.",
            sales.TOOLS,
            plots("product", "tea", "units", "region", "tea.png"),
        ),
        ("How many rows of sales.csv have the region West?", tables, counts_west),
        ("What is 847293 multiplied by 3821?", arithmetic, answers(3237506553)),
        ("Add 48213 and 9917, then multiply the sum by 17.", arithmetic, answers(988210)),
        ("What is (9314 - 2877) * 46 + 1203?", arithmetic, answers(297305)),
        (
            "How many words does https://example.com/tea have, without its HTML tags?",
            [fetch_page, strip_tags, count_words],
            answers(4201),
        ),
        ("How many orders has ada@example.com made?", [find_user, count_orders], answers(43)),
        ("How many guests of the party Gala have a name that starts with K?", guests, answers(60)),
        ("How many guests does the party Midsummer have?", guests, answers(540)),
        ("What is the sum of Moreno's lap times?", laps, answers(sum(get_lap_times("Moreno")))),
        ("How long did Ito take for the first 40 laps?", laps, answers(sum(get_lap_times("Ito")[:40]))),
        ("Add up the lap times 81, 79 and 94.", laps, answers(254)),
        ("How far is it from Bath to York in miles?", drives, answers(220)),
        ("How many hours does the drive from Graz to Linz take at a speed of 64?", drives, answers(3.5)),
        ("What are 48 kilometres in miles?", drives, answers(30)),
        ("How long is the delay at the airport of flight WF312?", [find_flight, get_delay], answers(35)),
        ("Count the words of the letter from Okafor.", [read_letter, strip_tags, count_words], answers(2400)),
        ("Who are the guests of the party Midsummer?", guests, stops_after("list_guests")),
        ("Show me the first 3 lap times of Ito.", laps, stops_after("get_lap_times", "first_laps")),
        ("Load sales.csv and tell me what columns it has.", tables, stops_after("load_csv")),
        (
            "What is the total revenue of each product in sales.csv?",
            tables,
            stops_after("load_csv", "sum_by"),
        ),
    ]


def read_sensor(name: str) -> np.ndarray:
    """Read all measurements of a sensor."""
    return np.arange(5000) * len(name) % 997 - 200


def drop_below(values: np.ndarray, limit: int) -> np.ndarray:
    """Remove the measurements below a limit."""
    return values[values >= limit]


def scale(values: np.ndarray, factor: int) -> np.ndarray:
    """Multiply each measurement by a factor."""
    return values * factor


def total(values: np.ndarray) -> int:
    """Add up measurements."""
    return int(values.sum())


def maximum(values: np.ndarray) -> int:
    """The largest measurement."""
    return int(values.max())


def read_log(service: str) -> list[str]:
    """Read the lines of a service's log."""
    levels = ["INFO", "INFO", "WARN", "ERROR", "INFO", "DEBUG", "ERROR"]
    return [
        f"{levels[n % 7]} {'timeout' if n % 5 == 0 else 'done'} job {n}" for n in range(400 * len(service))
    ]


def grep(lines: list[str], word: str) -> list[str]:
    """Keep the lines that contain a word."""
    return [line for line in lines if word in line]


def count_lines(lines: list[str]) -> int:
    """Count lines."""
    return len(lines)


class Picture:
    def __init__(self, width, height):
        self.width, self.height = width, height


def open_image(path: str) -> Picture:
    """Open an image file."""
    return Picture(4032, 3024)


def resize(image: Picture, width: int) -> Picture:
    """Resize an image to a width, keeping its proportions."""
    return Picture(width, image.height * width // image.width)


def rotate(image: Picture) -> Picture:
    """Rotate an image by 90 degrees."""
    return Picture(image.height, image.width)


def get_height(image: Picture) -> int:
    """The height of an image in pixels."""
    return image.height


@dataclass
class Place:
    latitude: float
    longitude: float


def locate(city: str) -> Place:
    """Look up a city. Returns latitude and longitude."""
    return {"Oslo": Place(59.91, 10.75), "Lima": Place(-12.05, -77.04)}[city]


def get_temperature(latitude: float, longitude: float) -> int:
    """The temperature at a position, in Celsius."""
    return {(59.91, 10.75): 15, (-12.05, -77.04): 25}[latitude, longitude]


def to_fahrenheit(celsius: float) -> float:
    """Convert Celsius to Fahrenheit."""
    return celsius * 9 / 5 + 32


def get_price(item: str) -> float:
    """The price of an item in dollars."""
    return {"lamp": 84.0, "desk": 312.0}[item.lower()]


def apply_discount(price: float, percent: float) -> float:
    """Take a percentage off a price."""
    return round(price * (100 - percent) / 100, 2)


def to_euros(dollars: float) -> float:
    """Convert dollars to euros."""
    return round(dollars * 0.875, 2)


def get_scores(course: str) -> list[int]:
    """All exam scores of a course."""
    return [n * len(course) % 61 + 35 for n in range(3001)]


def best(scores: list[int], count: int) -> list[int]:
    """Keep the highest scores."""
    return sorted(scores)[-count:]


def median(scores: list[int]) -> float:
    """The median of scores."""
    return statistics.median(scores)


def read_book(title: str) -> str:
    """The full text of a book."""
    return "The Harbour was quiet. HARBOUR lights, harbour bells, the gulls. " * 500


def lowercase(text: str) -> str:
    """Convert a text to lower case."""
    return text.lower()


def commonest_word(text: str) -> str:
    """The most frequent word of a text."""
    return Counter(re.findall(r"\w+", text)).most_common(1)[0][0]


def _report():
    sensors = [read_sensor, drop_below, scale, total, maximum]
    logs = [read_log, grep, count_lines]
    images = [open_image, resize, rotate, get_height]
    weather = [locate, get_temperature, to_fahrenheit]
    shop = [get_price, apply_discount, to_euros]
    exams = [get_scores, best, median]
    books = [read_book, lowercase, commonest_word]
    tasks = [
        ("What is the largest measurement of the sensor boiler?", sensors, maximum(read_sensor("boiler"))),
        (
            "Read the sensor roof, remove the measurements below 0, multiply them by 3 and add them up.",
            sensors,
            total(scale(drop_below(read_sensor("roof"), 0), 3)),
        ),
        (
            "What is the sum of the sensor pump's measurements, leaving out those below 500?",
            sensors,
            total(drop_below(read_sensor("pump"), 500)),
        ),
        ("How many lines of the billing log contain ERROR?", logs, len(grep(read_log("billing"), "ERROR"))),
        (
            "Read the mail log, keep the lines with WARN, then those with timeout, and count them.",
            logs,
            len(grep(grep(read_log("mail"), "WARN"), "timeout")),
        ),
        ("How high is cat.jpg once it is resized to a width of 800?", images, 600),
        ("Open dog.png, rotate it, resize it to width 300 and tell me its height.", images, 400),
        ("What is the temperature in Oslo?", weather, 15),
        ("How warm is it in Lima, in Fahrenheit?", weather, 77),
        ("What does the lamp cost in euros?", shop, 73.5),
        ("Get the price of the desk, take 25 percent off, and convert that to euros.", shop, 204.75),
        ("What is the median score in the course physics?", exams, median(get_scores("physics"))),
        (
            "Find the median of the 501 best scores in history.",
            exams,
            median(best(get_scores("history"), 501)),
        ),
        ("Put the book Tides into lower case and find its most frequent word.", books, "harbour"),
    ]
    return [(question, tools, answers(right)) for question, tools, right in tasks]


def write_orders():
    sales.write_orders("sales.csv", 20_000)


def cases(data, split):
    tasks = _tune() if split == "tune" else _report()
    return [
        Case(
            f"{split}_{number}", *task, rounds=ROUNDS, files=write_orders if "sales.csv" in task[0] else None
        )
        for number, task in enumerate(tasks)
    ]
