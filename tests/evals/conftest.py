from types import SimpleNamespace

import pytest

from evals.jobs.job import load


@pytest.fixture
def prove():
    """Check a job against its solution, which sees only the tools, and falls into a trap unless careful."""

    def attempt(split, name, solution, careful):
        job = load(split, name)
        return job, str(solution(SimpleNamespace(**job.tools), careful))

    def prove(split, name, solution):
        job, answer = attempt(split, name, solution, careful=False)
        assert job.faults(answer)

        job, answer = attempt(split, name, solution, careful=True)
        assert job.faults(answer) == []
        assert len(job.tools) == 300 if job.many_tools else len(job.tools) < 10
        for wrong_answer in ("Done.", job.task, answer + " or something else" * 100):
            assert job.faults(wrong_answer)

        right = job.effects
        wrong_effects = [[*right, ("something", "else")]]
        if right:
            wrong_effects += [right[1:], [*right, right[0]]]
        for job.effects in wrong_effects:
            assert job.faults(answer)

    return prove
