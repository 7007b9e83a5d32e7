"""`make demo`: the local model answers a question by chaining real tools.

Run it with your own numbers: python examples/demo.py 48213 9917 17
"""

import re
import sys

from calculator import add, divide, multiply, subtract

from byref import Chat


def main(first: int = 48213, second: int = 9917, factor: int = 17) -> None:
    question = f"Add {first} and {second}, then multiply the sum by {factor}."
    print(f"> {question}", flush=True)
    chat = Chat("local", tools=[add, subtract, multiply, divide], tc_refs=True)
    stream = chat.stream(question)
    for event in stream:
        if event.type == "call_finished":
            print(f"  {event.ref} = {event.name}({event.call.arguments}) -> {event.text}", flush=True)
    answer = stream.result.text
    print(f"{answer}\n({chat.usage.requests} requests)")

    right = (first + second) * factor
    if right not in chat.results.values() or str(right) not in re.findall(r"-?\d+", answer.replace(",", "")):
        sys.exit(f"Wrong: the tools and the answer should have given {right}.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:4]))
