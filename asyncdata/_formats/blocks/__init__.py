"""`shuffle_blocks` and `partition` of files.

How files are cut, dealt and drawn from decides the order that saved states rely on. It must not change.
"""
