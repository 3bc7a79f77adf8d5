"""A program that was written against a release keeps working."""

from tests.released.surface import breaking_changes, describe, released


def test_the_public_surface_matches_the_snapshot():
    present = describe()
    assert breaking_changes(released(), present) == []
    assert present == released(), "If this addition is meant to be permanent, run: make surface"


def test_removals_and_new_requirements_are_breaking_and_additions_are_not():
    before = {"python f", "python f a=", "python f a= !", "python f b="}
    assert breaking_changes(before, before - {"python f a= !"} | {"python f c=", "python g", "python g x= !"}) == []
    assert breaking_changes(before, before - {"python f b="}) == ["gone: python f b="]
    assert breaking_changes(before, before | {"python f b= !"}) == ["now required: python f b= !"]
