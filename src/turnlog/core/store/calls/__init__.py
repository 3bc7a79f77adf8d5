"""Tool calls, across turns.

call_index, job_index  write the tables, from each event
claims                 what writes and sends have done
counts                 how many calls were started, for rules
inputs, decisions      questions to people, and settling them
jobs                   reports of work that goes on elsewhere
"""
