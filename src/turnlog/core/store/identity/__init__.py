"""Who there is, and what they may reach.

organisations, users, tokens  people, and what they sign in with
access                        ends the streams of whoever has lost theirs
shares, others                reading another user's threads
rates                         the limit on a user's messages
"""
