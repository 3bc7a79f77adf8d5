"""The product's features, one package each. `app.py` lists them, and `core/feature.py` defines their hooks.

The same file name means the same job in every feature, and a feature has only the files that it needs. `schedules` is
the example to follow.
"""
