"""The charts of the Overview page. No I/O."""

from collections.abc import Callable, Sequence
from datetime import datetime

from byref.observatory.pages import formats
from byref.observatory.pages.charts import Chart, Plot, Tip, latency_tip
from byref.record.store.entries import UNNAMED
from byref.record.store.results import ModelPoint, ModelStats, Trends

COLOURS = 5  # further models share one


class OverviewCharts:
    """Each method gives a chart and the tips of its periods."""

    def __init__(self, trends: Trends, models: Sequence[ModelStats]) -> None:
        self.plot = Plot(trends, has_readers_days=True)
        self.models = sorted(models, key=lambda model: -(model.cost or 0))
        self._runs = trends.runs
        self._colours = {model.name: f"model-{rank}" for rank, model in enumerate(self.models[:COLOURS])}
        self._steps: dict[datetime, dict[str, ModelPoint]] = {}
        for model in self.models:
            for point in trends.models.get(model.name, ()):
                self._steps.setdefault(point.start_time, {})[model.name] = point
        self._steps = dict(sorted(self._steps.items()))

    def colour(self, model: str) -> str:
        """A CSS class."""
        return self._colours.get(model, "other")

    def runs(self) -> tuple[Chart, list[Tip]]:
        layers = {
            "bad": {point.start_time: point.failed_runs for point in self._runs},
            "tool": {point.start_time: point.runs - point.failed_runs for point in self._runs},
        }
        tips = [
            Tip(
                each.start_time,
                each.end_time,
                f"{formats.plural(each.runs, 'run')}, {each.failed_runs:,} failed",
            )
            for each in self._runs
        ]
        return self.plot.bars(layers, formats.count), tips

    def failures(self) -> tuple[Chart, list[Tip]]:
        failing = [point for point in self._runs if point.failed_runs]
        tips = [
            Tip(each.start_time, each.end_time, formats.failure_share(each.failed_runs, each.runs))
            for each in failing
        ]
        counts = {point.start_time: point.failed_runs for point in failing}
        return self.plot.bars({"bad": counts}, formats.count), tips

    def durations(self) -> tuple[Chart, list[Tip]]:
        timed = [point for point in self._runs if point.p50_ms is not None]
        lines = {
            "p95": {point.start_time: point.p95_ms for point in timed},
            "p50": {point.start_time: point.p50_ms for point in timed},
        }
        tips = [Tip(each.start_time, each.end_time, latency_tip(each.p50_ms, each.p95_ms)) for each in timed]
        return self.plot.durations(lines), tips

    def cost(self) -> tuple[Chart, list[Tip]]:
        def describe(points: Sequence[ModelPoint]) -> str:
            known = [point.cost for point in points if point.cost is not None]
            unpriced = sum(point.unpriced_steps for point in points)
            return formats.exact_dollars(sum(known) if known else None, unpriced)

        layers = self._by_model(lambda point: point.cost or 0)
        return self.plot.bars(layers, formats.exact_dollars, least=0.0002), self._tips(describe)

    def tokens(self) -> tuple[Chart, list[Tip]]:
        def tokens(point: ModelPoint) -> int:
            return point.input_tokens + point.output_tokens

        tips = self._tips(lambda points: formats.plural(sum(map(tokens, points)), "token"))
        return self.plot.bars(self._by_model(tokens), formats.count), tips

    def latency(self) -> tuple[Chart, list[Tip]]:
        def describe(points: Sequence[ModelPoint]) -> str:
            requests = formats.plural(sum(point.calls for point in points), "request")
            return (
                requests if points[1:] else f"{requests}, {latency_tip(points[0].p50_ms, points[0].p95_ms)}"
            )

        lines = {
            colour: {start: points[name].p95_ms for start, points in self._steps.items() if name in points}
            for name, colour in self._colours.items()
        }
        return self.plot.durations(lines), self._tips(describe)

    def _by_model(self, value: Callable[[ModelPoint], float]) -> dict[str, dict[datetime, float]]:
        layers: dict[str, dict[datetime, float]] = {
            colour: {} for colour in [*self._colours.values(), "other"]
        }
        for start, points in self._steps.items():
            for name, point in points.items():
                layer = layers[self.colour(name)]
                layer[start] = layer.get(start, 0) + value(point)
        return layers

    def _tips(self, describe: Callable[[Sequence[ModelPoint]], str]) -> list[Tip]:
        """A line for all models together, and one for each that has a colour."""
        tips = []
        for start, points in self._steps.items():
            together = list(points.values())
            lines = [describe(together)] + [
                f"{formats.short_name(name or UNNAMED, 40)}: {describe([point])}"
                for name, point in points.items()
                if name in self._colours
            ]
            tips.append(Tip(start, together[0].end_time, "\n".join(lines)))
        return tips
