from pydantic_ai_harness import CodeMode

from benchmarks.contestants.with_pydantic_ai import PydanticAI


class PydanticAICodeMode(PydanticAI):
    def capabilities(self):
        # The default, 100 calls in a script, would end the job.
        return [CodeMode(max_tool_calls=1000, resource_limits={"max_suspensions": 10_000})]
