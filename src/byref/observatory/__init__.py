"""The server that receives records, and shows them."""
