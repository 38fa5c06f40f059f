"""Every metric, declared once.

The order of fields is the wire format and their names are the store's columns: append fields with a
default of None, and never move, rename or remove one. Values are integers in native units, counters are
raw, and None means not measured.
"""
