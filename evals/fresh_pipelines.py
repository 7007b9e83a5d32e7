"""Held-out chains of real tools. The questions and their answers are model-labelled.

They were written without sight of the local model's prompt or answers. They must never be tuned on.
"""

import math
import random
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd

from evals.cases import Case
from evals.pipelines import ROUNDS, answers


def _key(name):
    return name.strip().lower()


class Recipe:
    def __init__(self, servings, grams):
        self.servings, self.grams = servings, grams


def find_recipe(dish: str) -> Recipe:
    """Find the recipe for a dish in the family cookbook."""
    return {
        "pancakes": Recipe(4, {"flour": 236, "milk": 412, "butter": 44, "sugar": 28}),
        "risotto": Recipe(6, {"rice": 474, "mushrooms": 390, "butter": 78, "parmesan": 102}),
    }[_key(dish)]


def adjust_servings(recipe: Recipe, servings: int) -> Recipe:
    """Adjust a recipe to serve a different number of people."""
    return Recipe(servings, {name: g * servings / recipe.servings for name, g in recipe.grams.items()})


def leave_out(recipe: Recipe, ingredient: str) -> Recipe:
    """Remove an ingredient from a recipe."""
    return Recipe(recipe.servings, {name: g for name, g in recipe.grams.items() if name != _key(ingredient)})


def grams_needed(recipe: Recipe, ingredient: str) -> int:
    """How many grams of an ingredient a recipe needs."""
    return round(recipe.grams[_key(ingredient)])


def calories(recipe: Recipe) -> int:
    """The calories in the whole recipe."""
    per_gram = {
        "flour": 3.6,
        "milk": 0.6,
        "butter": 7.2,
        "sugar": 3.9,
        "rice": 3.5,
        "mushrooms": 0.2,
        "parmesan": 4.3,
    }
    return round(sum(per_gram[name] * g for name, g in recipe.grams.items()))


def bank_statement(month: str) -> pd.DataFrame:
    """Get the card payments of a month, such as June, with day, merchant, category and amount."""
    draw = random.Random({"march": 3, "april": 4}[_key(month)])
    merchants = {
        "Fernleaf": "groceries",
        "Pickwell": "groceries",
        "Zaffran": "restaurants",
        "Tamarind": "restaurants",
        "Brasco": "restaurants",
        "Citylink": "transport",
    }
    rows = [
        (n // 5 + 1, merchant, merchants[merchant], draw.randint(3, 68))
        for n, merchant in enumerate(draw.choices(list(merchants), k=150))
    ]
    return pd.DataFrame(rows, columns=["day", "merchant", "category", "amount"])


def in_category(payments: pd.DataFrame, category: str) -> pd.DataFrame:
    """Select the payments in one category: groceries, restaurants or transport."""
    return payments[payments["category"] == _key(category)]


def amount_spent(payments: pd.DataFrame) -> int:
    """Return the total amount of the payments."""
    return int(payments["amount"].sum())


def top_merchant(payments: pd.DataFrame) -> str:
    """Return the merchant that received the most money."""
    return str(payments.groupby("merchant")["amount"].sum().idxmax())


def open_playlist(name: str) -> list[dict]:
    """Get the songs on a playlist, each with its title, artist, genre, year and length in seconds."""
    draw = random.Random({"commute": 11, "workout": 12}[_key(name)])
    return [
        {
            "title": f"Track {n + 1}",
            "artist": draw.choice(["Marlowe", "Quillon", "Sundara", "Vespertine", "Okoro", "Halcyon"]),
            "genre": draw.choice(["jazz", "rock", "pop", "folk"]),
            "year": draw.randint(1975, 2023),
            "seconds": draw.randint(130, 390),
        }
        for n in range(320)
    ]


def of_genre(songs: list[dict], genre: str) -> list[dict]:
    """Filter songs by genre."""
    return [song for song in songs if song["genre"] == _key(genre)]


def released_before(songs: list[dict], year: int) -> list[dict]:
    """Filter songs to those released before a year."""
    return [song for song in songs if song["year"] < year]


def playing_minutes(songs: list[dict]) -> int:
    """How long the songs take to play, in whole minutes."""
    return round(sum(song["seconds"] for song in songs) / 60)


def main_artist(songs: list[dict]) -> str:
    """The artist with the most songs in a list."""
    return Counter(song["artist"] for song in songs).most_common(1)[0][0]


def meeting_transcript(meeting: str) -> str:
    """Fetch the transcript of a meeting by its name."""
    draw = random.Random({"kickoff": 21, "budget": 22}[_key(meeting).removesuffix(" meeting")])
    speakers = ["Priya", "Tobias", "Wanjiru", "Lorenzo", "Maeve"]
    remarks = [
        "I think the deadline is too tight.",
        "Can we come back to that later?",
        "The supplier has not replied yet.",
        "Who is going to tell the client?",
        "That sounds fine to me.",
        "We could move the deadline by a week.",
        "I will send the figures round tomorrow.",
    ]
    return "\n".join(f"{draw.choice(speakers)}: {draw.choice(remarks)}" for _ in range(600))


def said_by(transcript: str, speaker: str) -> str:
    """Cut a transcript down to what one person said."""
    return "\n".join(line for line in transcript.splitlines() if line.lower().startswith(f"{_key(speaker)}:"))


def times_mentioned(transcript: str, phrase: str) -> int:
    """Count how often a word or phrase comes up in a transcript."""
    return transcript.lower().count(_key(phrase))


def most_talkative(transcript: str) -> str:
    """Name the person who speaks most often in a transcript."""
    return Counter(line.split(":")[0] for line in transcript.splitlines()).most_common(1)[0][0]


def wall_area(room: str) -> float:
    """The area of a room's walls in square metres."""
    return {"kitchen": 38.5, "bedroom": 52.8, "hallway": 67.1}[_key(room)]


def paint_litres(area: float, coats: int) -> float:
    """Work out the litres of paint needed to cover an area in square metres."""
    return round(area * coats / 11, 2)


def paint_cost(litres: float) -> float:
    """What an amount of paint costs, in pounds."""
    return round(litres * 13.45, 2)


def wallpaper_rolls(area: float) -> int:
    """Work out the rolls of wallpaper needed to cover an area in square metres."""
    return math.ceil(area / 4.1)


def daily_steps(person: str) -> np.ndarray:
    """Load a person's step count for each day of the past year, oldest first."""
    draw = random.Random({"noor": 31, "felix": 32}[_key(person)])
    return np.array([draw.randint(1800, 16500) for _ in range(365)])


def most_recent(steps: np.ndarray, days: int) -> np.ndarray:
    """Take only the given number of most recent days."""
    return steps[max(len(steps) - days, 0) :]


def daily_average(steps: np.ndarray) -> int:
    """The average steps per day, rounded to a whole number."""
    return round(float(steps.mean()))


def days_reaching(steps: np.ndarray, goal: int) -> int:
    """Count the days with at least the goal's number of steps."""
    return int((steps >= goal).sum())


@dataclass
class Pet:
    species: str
    weight_kg: float
    vet_id: int


def pet_record(name: str) -> Pet:
    """Look up a pet's species, weight_kg and vet_id."""
    return {"biscuit": Pet("dog", 18.4, 5208), "mochi": Pet("cat", 4.3, 6131)}[_key(name)]


def vet_surname(vet_id: int) -> str:
    """Look up the surname of a vet."""
    return {5208: "Abernathy", 6131: "Lindqvist"}[vet_id]


def daily_food(species: str, weight_kg: float) -> int:
    """The grams of food that an animal needs per day."""
    return round({"dog": 29, "cat": 21}[_key(species)] * weight_kg**0.75)


def bag_lasts(bag_grams: int, grams_per_day: int) -> int:
    """How many full days a bag of food lasts."""
    return int(bag_grams // grams_per_day)


def _tasks():
    cooking = [find_recipe, adjust_servings, leave_out, grams_needed, calories]
    spending = [bank_statement, in_category, amount_spent, top_merchant]
    music = [open_playlist, of_genre, released_before, playing_minutes, main_artist]
    meetings = [meeting_transcript, said_by, times_mentioned, most_talkative]
    decorating = [wall_area, paint_litres, paint_cost, wallpaper_rolls]
    walking = [daily_steps, most_recent, daily_average, days_reaching]
    pets = [pet_record, vet_surname, daily_food, bag_lasts]
    biscuit = pet_record("Biscuit")
    return [
        (
            "I'm making pancakes for 7 people. How many grams of flour do I need?",
            cooking,
            grams_needed(adjust_servings(find_recipe("pancakes"), 7), "flour"),
        ),
        (
            "Find the risotto recipe, take out the butter, adjust it to 2 servings and give me the calories.",
            cooking,
            calories(adjust_servings(leave_out(find_recipe("risotto"), "butter"), 2)),
        ),
        (
            "How much did I spend on groceries in March?",
            spending,
            amount_spent(in_category(bank_statement("March"), "groceries")),
        ),
        (
            "Pull up my April statement, look at just the restaurants, and tell me which got the most money.",
            spending,
            top_merchant(in_category(bank_statement("April"), "restaurants")),
        ),
        (
            "Which artist shows up the most on my Workout playlist?",
            music,
            main_artist(open_playlist("Workout")),
        ),
        (
            "Open my Commute playlist, pick out the jazz, and keep the songs from before 2000. "
            "How many minutes of music is that?",
            music,
            playing_minutes(released_before(of_genre(open_playlist("Commute"), "jazz"), 2000)),
        ),
        (
            'How many times did Tobias say "deadline" in the Kickoff meeting?',
            meetings,
            times_mentioned(said_by(meeting_transcript("Kickoff"), "Tobias"), "deadline"),
        ),
        (
            "Get the transcript of the Budget meeting and tell me who spoke most often.",
            meetings,
            most_talkative(meeting_transcript("Budget")),
        ),
        (
            "What would the paint cost to give the bedroom walls two coats?",
            decorating,
            paint_cost(paint_litres(wall_area("bedroom"), 2)),
        ),
        (
            "Check the wall area of the hallway, then work out how many rolls of wallpaper I should buy.",
            decorating,
            wallpaper_rolls(wall_area("hallway")),
        ),
        (
            "On how many days in the past year did Noor hit 10,000 steps?",
            walking,
            days_reaching(daily_steps("Noor"), 10_000),
        ),
        (
            "Load Felix's steps, take the last 30 days and work out his daily average.",
            walking,
            daily_average(most_recent(daily_steps("Felix"), 30)),
        ),
        ("What's the surname of Mochi's vet?", pets, vet_surname(pet_record("Mochi").vet_id)),
        (
            "I just bought a 12000 gram bag of food for Biscuit. How many days will it last?",
            pets,
            bag_lasts(12_000, daily_food(biscuit.species, biscuit.weight_kg)),
        ),
    ]


def cases(data, split):
    if split == "tune":
        return []
    return [
        Case(f"fresh_{number}", question, tools, answers(right), rounds=ROUNDS)
        for number, (question, tools, right) in enumerate(_tasks())
    ]
