"""`byref run`."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from byref.cli import options
from byref.cli.console import note, say

if TYPE_CHECKING:
    from byref.chatfile.script import Script


@click.command()
@click.argument("file", type=options.PATH, metavar="FILE.chat", help="The chat to continue.")
@click.option(
    "--user", "-u", metavar="TEXT", help="Add this message, with its mentions, first. A missing file is made."
)
@click.option("--step", is_flag=True, help="Make one request, or run the calls at the end.")
@click.option(
    "--no-save",
    is_flag=True,
    help="Leave the file and its folder as they are. Tools still run, and may run again later.",
)
@click.option(
    "--dry-run",
    is_flag=True,
    help="Print what the model would get, as JSON. This loads the tools, but calls none.",
)
@options.tools
@options.defer
@options.model
@options.connection
@options.path
@options.variables
@options.max_steps
@options.expand_answers
@options.no_record
def command(
    file: Path,
    user: str | None,
    step: bool,
    no_save: bool,
    dry_run: bool,
    tools: Sequence[Path],
    defer: Sequence[str],
    model: str | None,
    base_url: str | None,
    protocol: str | None,
    api_key_env: str | None,
    path: Sequence[Path],
    variables: Sequence[str],
    max_steps: int,
    expand_answers: bool,
    no_record: bool,
) -> None:
    """Continue a chat file in place. Each finished round is appended, and no text is ever rewritten.

    A file that ends with an answer is left as it is. Answers to requests for approval are read from stdin,
    one line each.
    """
    from byref.chatfile.script import Script
    from byref.chatfile.session import ChatFileRun, opened
    from byref.cli.turns import PAUSED, exit_status, show_call, take_turn
    from byref.values.jsonform import encodable

    save, user = not (no_save or dry_run), user and encodable(user)
    pick = None if dry_run else options.model_picker(model, base_url, protocol, api_key_env)
    with opened(file, save=save, create=bool(user), notify=note) as document:
        script = Script(document, options.context_from(path, variables), pick, user=user, notify=note)
        if dry_run:
            return _describe(script, tools, defer, model, expand_answers)
        offered = options.tools_at(tools, script.host(), defer)
        session = ChatFileRun(
            script,
            offered,
            user=user,
            save=save,
            step=step,
            expand_answers=expand_answers,
            record=not no_record,
        )
        if session.answer is not None:
            return note(f"{document.name} ends with an answer. Add a 'user:' block, or pass --user.")
        for name in session.interrupted:
            note(f"A call to {name} was under way when the last run ended. It is not run again.", "yellow")
        status = exit_status(take_turn(session.chat, session.prompt, max_steps))
    for call in session.proposed.tool_calls if session.proposed else ():
        show_call(call)
    if session.proposed:
        note("These calls have not run." + (" The next run runs them." if save else ""))
    if status == PAUSED:
        note("Nobody approved the call, so it did not run. The next run asks again.", "yellow")
    sys.exit(status)


def _describe(
    script: "Script",
    tools: Sequence[Path],
    defer: Sequence[str],
    model: str | None,
    expand_answers: bool,
) -> None:
    import json

    from byref.chat import Chat
    from byref.chatfile.script import picker
    from byref.chatfile.states import chat_from
    from byref.messages import EXTRA

    offered = script.tools(options.tools_at(tools, script.host(), defer))
    state = script.state(to_run=True)
    chosen = picker(model)(script.mentioned_model)
    chat = chat_from(
        Chat,
        chosen,
        offered,
        state,
        script.document,
        tc_refs=bool(offered) or None,
        expand_answers=expand_answers,
    )
    messages = list(filter(None, [chat.conversation.system_message(), *chat.hist, state.reply]))
    messages += [] if script.prompt is None else [{"role": "user", "content": script.prompt}]
    workspace = chat.conversation.workspace
    request = {
        "model": chat.model.name,
        "messages": [{key: value for key, value in each.items() if key != EXTRA} for each in messages],
        "tools": [tool.to_dict(references=workspace.references) for tool in workspace.tools.values()],
    }
    say(json.dumps(request, indent=2))
