"""The shapes in which four vendors' protocols hold tools, calls and results. Nothing here does I/O.

A `Workspace` uses them to serve a loop on a vendor's own SDK, and `models/wire/` to write requests.
No SDK is imported: its objects are read by the names of their fields.
"""

from byref.protocols.names import ProtocolName
from byref.protocols.replies import VendorReply, read_response
from byref.protocols.results import result_messages, results_in
from byref.protocols.tool_definitions import definitions

__all__ = ["ProtocolName", "VendorReply", "definitions", "read_response", "result_messages", "results_in"]
