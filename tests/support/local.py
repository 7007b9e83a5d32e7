"""A small real model, and chat templates in the styles that tool-calling models use."""

import contextlib

import psutil

SMALL = "local/HuggingFaceTB/SmolLM2-135M-Instruct"


def template_with(calls):
    return (
        "{% if tools %}<|im_start|>system\nOwn tools: {{ tools | tojson }}<|im_end|>\n{% endif %}"
        "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}"
        "{% if message.tool_calls %}" + calls + "{% endif %}<|im_end|>\n{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )


TAGGED_TEMPLATE = template_with(
    "{% for call in message.tool_calls %}{{ '' if loop.first else '\\n' }}<tool_call>\n"
    "{{ call.function | tojson }}\n</tool_call>{% endfor %}"
)
# <repo_name> and <file_sep> are control tokens of the small model.
TOKEN_TEMPLATE = template_with(
    "{% for call in message.tool_calls %}<repo_name>{{ call.function.name }}<file_sep>"
    "{{ call.function.arguments | tojson }}{% endfor %}"
)
# As in Qwen and SmolLM3, the opening tag is a token, and a line break follows it.
TAG_TOKEN_TEMPLATE = TAGGED_TEMPLATE.replace("<tool_call>", "<repo_name>").replace(
    "</tool_call>", "<file_sep>"
)
SINGLE_TEMPLATE = template_with(
    "{% if message.tool_calls | length > 1 %}{{ raise_exception('one call only') }}{% endif %}"
    '{% set call = message.tool_calls[0].function %}{"name": "{{ call.name }}", '
    '"parameters": {{ call.arguments | tojson }}{{ "}" }}'
)
XML_TEMPLATE = template_with(
    "{% for call in message.tool_calls %}<function={{ call.function.name }}>"
    "{% for key, value in call.function.arguments.items() %}<{{ key }}>{{ value }}{% endfor %}{% endfor %}"
)
# Like SmolLM3's, it offers tools and tells how to call them, but leaves calls out of earlier turns.
OFFERING_TEMPLATE = template_with("").replace(
    "tojson }}", """tojson }} Call so: <tool_call>\n{"name": NAME, "arguments": OBJECT}\n</tool_call>"""
)


def workers():
    """The engine processes that this process has started."""
    found = []
    for child in psutil.Process().children():
        with contextlib.suppress(psutil.Error):
            found += [child] if "byref.models.local.worker" in child.cmdline() else []
    return found
