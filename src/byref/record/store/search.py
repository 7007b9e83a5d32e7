"""Which runs hold the words of a search. Each word may lie in another of a run's records.

The index lists the records that hold a word. That list is read whole if it is short. A common word's is too
long for that, so the index is asked only about the runs that meet all other conditions.
"""

from collections.abc import Collection

from byref.errors import UsageError
from byref.record.store import words
from byref.record.store.database import Sql, StoreConnection
from byref.record.store.entries import run_key
from byref.record.store.runs import RUN_SHIFT

COMMON = 30_000  # a word that this many records hold
_LOOKUP = 300  # looking up one run takes about as long as reading so many entries of a list
_ALL_IDS = (0, 2**63 - 1)


class WordSearch:
    def __init__(self, connection: StoreConnection, text: str) -> None:
        terms = words.terms(text)
        if len(terms) > words.MAX_TERMS:
            raise UsageError(f"A search can have up to {words.MAX_TERMS} words.")
        self._connection = connection
        self._matching = connection.matching_ids.format(query="?", first="?", last="?")
        self._runs = f"SELECT id >> {RUN_SHIFT} FROM ({self._matching}) AS matches"
        named = connection.execute("SELECT seq FROM runs WHERE run_id = ?", (run_key(text),))
        self._named_run = named[0][0] if named else 0  # a run also matches its id
        sizes = {term: self._size(term, _ALL_IDS, COMMON) for term in terms}
        self._uncommon = [term for term in sorted(sizes, key=sizes.__getitem__) if sizes[term] < COMMON]
        self._common = [term for term in sizes if sizes[term] >= COMMON]
        self.most_candidates = min(sizes.values(), default=0)  # roughly, and no more than COMMON

    @property
    def needs_confirming(self) -> bool:
        """Whether some `candidates` may not match."""
        return bool(self._common)

    def candidates(self) -> Sql | None:
        """A query for the numbers of the runs that may match. None if any run may."""
        if self._common and not self._uncommon:
            return None
        query = Sql("")
        for term in self._uncommon:
            query = query.then("INTERSECT" if query.text else "")
            query = query.then(self._runs, self._connection.word_query(term), *_ALL_IDS)
        return query.then("UNION" if query.text else "").then("SELECT CAST(? AS BIGINT)", self._named_run)

    def confirm(self, candidates: Collection[int]) -> set[int]:
        """Those of the candidates that match."""
        runs = set(candidates)
        for term in self._common:
            runs = runs and self._holding(term, runs)
        return runs | {self._named_run}.intersection(candidates)

    def _size(self, term: words.Term, ids: tuple[int, int], limit: int) -> int:
        sql = f"SELECT count(*) FROM ({self._matching} LIMIT {limit}) AS matches"
        return int(self._connection.execute(sql, (self._connection.word_query(term), *ids))[0][0])

    def _holding(self, term: words.Term, runs: set[int]) -> set[int]:
        connection, query = self._connection, self._connection.word_query(term)
        ids, worth_reading = (min(runs) << RUN_SHIFT, (max(runs) + 1) << RUN_SHIFT), _LOOKUP * len(runs)
        # Each lookup of a prefix reads the lists of all the words that it starts.
        if term.is_prefix or self._size(term, ids, worth_reading) < worth_reading:
            found = connection.execute(f"SELECT DISTINCT * FROM ({self._runs}) AS runs", (query, *ids))
        else:
            matching = connection.matching_ids.format(
                query="given.query", first=f"given.run << {RUN_SHIFT}", last=f"(given.run + 1) << {RUN_SHIFT}"
            )
            found = connection.execute_over(
                f"WITH given (run, query) AS ({{rows}}) SELECT run FROM given WHERE EXISTS ({matching})",
                [(run, query) for run in runs],
            )
        return runs.intersection(run for (run,) in found)
