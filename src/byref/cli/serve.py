from collections.abc import Sequence

import click

from byref.cli import records


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=4318, metavar="N", help="0 picks a free one.")
@click.option("--host", default="127.0.0.1", help="On any but a loopback address, senders need a key.")
@click.option(
    "--allow-host",
    multiple=True,
    metavar="NAME",
    help="A further name that clients use for this server. Can be repeated.",
)
@records.database
@click.option(
    "--new-secrets", is_flag=True, help="Replace the store's token and key; old links stop working."
)
def command(port: int, host: str, allow_host: Sequence[str], database: str | None, new_secrets: bool) -> None:
    """Start the Observatory: it receives records and OpenTelemetry spans, and shows them in the browser."""
    from byref.observatory.server import serve
    from byref.record.store.store import Store

    with Store(database) as store:
        serve(store, host, port, allow_host, new_secrets)
