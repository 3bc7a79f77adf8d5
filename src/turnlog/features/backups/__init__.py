"""Backup, restore and the move to PostgreSQL.

A backup always holds a SQLite file, and restores into either database.
"""
