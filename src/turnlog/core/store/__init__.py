"""The store: the core's SQL, the migrations and the live feed.

A transaction is a plain function of a `Tx`, which `Store.read` or `Store.write` runs. To follow a turn through the
store, read `sql`, `admission`, `append`, `turn_writer` and `turn_commits`, in that order.
"""
