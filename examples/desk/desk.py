"""The tools of a small help desk."""

from byref import tool

OWNERS = {101: "Ann", 102: "Bob", 103: "Chen"}


@tool(read_only=True)
def get_owner(ticket_id: int) -> str:
    """Get the name of the person who owns a ticket."""
    return OWNERS[ticket_id]


@tool
def close_ticket(ticket_id: int) -> str:
    """Close a ticket."""
    return f"Ticket {ticket_id} is closed."


@tool
def assign_ticket(ticket_id: int, owner: str) -> str:
    """Give a ticket to another person."""
    return f"Ticket {ticket_id} now belongs to {owner}."
