"""Backups. Whichever database one was made from, it holds a SQLite file, and so it restores into either.

making     a `snapshot` of the store, written to an `archive`
restoring  the way back, with `stopping` of the turns that were unfinished
replaced   what a restore carries over from the store that was there
copying    from SQLite to PostgreSQL, for a restore or a move
drafts     the folders in which both work
"""
