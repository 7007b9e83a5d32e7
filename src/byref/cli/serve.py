from typing import Annotated

import typer

from byref.cli.records import Database


def command(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 4318,
    host: Annotated[
        str, typer.Option(help="On any but a loopback address, senders need a key.")
    ] = "127.0.0.1",
    allow_host: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="A further name that clients use for this server. Can be repeated."
        ),
    ] = None,
    database: Database = None,
    new_secrets: Annotated[
        bool, typer.Option("--new-secrets", help="Replace the store's token and key; old links stop working.")
    ] = False,
) -> None:
    """Start the Observatory: it receives records and OpenTelemetry spans, and shows them in the browser."""
    from byref.observatory.server import serve
    from byref.record.store.store import Store

    with Store(database) as store:
        serve(store, host, port, allow_host or (), new_secrets)
