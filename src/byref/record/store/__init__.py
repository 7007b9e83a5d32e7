"""Where records are kept.

A program only appends to a `spool.Spool`, which is quick. Whoever reads the records, through
`store.Store`, first moves them from there into the indexed tables.
"""
