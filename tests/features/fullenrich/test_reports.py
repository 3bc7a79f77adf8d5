"""Parsing the body of FullEnrich's callback."""

import pytest

from tests.features.fullenrich.server import KEY, row, signed
from turnlog.features.fullenrich.provider import FullEnrichProvider

PROVIDER = FullEnrichProvider(KEY, credit_usd=0.1)


def read(refs, rows, **fields):
    batch = {"id": "b1", "name": "turnlog job_1", "status": "FINISHED", "cost": {"credits": 3}, "data": rows}
    return PROVIDER.read(batch | fields, {"contacts": [{"ref": ref} for ref in refs]} if refs else {})


def found(report):
    return [tuple(contact.values()) for contact in report.result["contacts"]]


def test_the_signature_covers_the_raw_body_and_an_empty_key_verifies_nothing():
    body = b'{"id": "b1"}'
    assert PROVIDER.verify(body, signed(body))
    for headers in ({}, signed(b'{"id":"b1"}'), signed(body, "another"), {"x-signature-sha1": "é"}):
        assert not PROVIDER.verify(body, headers)
    assert not FullEnrichProvider("", 0.1).verify(body, signed(body, ""))


def test_only_a_documented_end_is_final_and_each_keeps_its_rows_and_cost():
    for theirs, ours in {"FINISHED": "completed", "CREDITS_INSUFFICIENT": "failed", "CANCELED": "cancelled"}.items():
        report = read("a", [row("a")], status=theirs)
        assert (report.status, report.cost_usd, found(report)[0][2]) == (ours, 0.3, "ann@a.test")
    for theirs in ("CREATED", "IN_PROGRESS", "RATE_LIMIT", "UNKNOWN"):
        assert (read("a", [], status=theirs).status, read("a", [], status=theirs).cost_usd) == ("running", None)
    assert read("a", None, cost=None).cost_usd is None
    for wrong in ({"status": "DONE"}, {"id": ""}, {"data": {}}, {"cost": {"credits": -1}}, {"cost": {"credits": "1"}}):
        with pytest.raises(ValueError, match=next(iter(wrong))):
            read("a", [], **wrong)


def test_rows_are_matched_by_ref_in_any_order_and_a_missing_one_is_reported():
    assert found(read("abc", [row("c", "c@x.test"), row("a", "a@x.test")])) == [
        ("a", "found", "a@x.test", "DELIVERABLE"),
        ("b", "missing", None, None),
        ("c", "found", "c@x.test", "DELIVERABLE"),
    ]


def test_duplicate_unknown_and_broken_rows_give_no_email_and_affect_no_others():
    strangers = [row(ref) for ref in ("A", "a ", "\uff11", "CANARY" * 1000)] * 500
    nameless = [None, "a", [], row(1), row(["a"]), {"custom": "a"}, {"input": {"first_name": "a"}}]
    rows = [row("b"), row("b"), {"custom": {"ref": "c"}, "contact_info": "CANARY"}, row("d"), *strangers, *nameless]
    report = read("a1bcd", rows)
    assert [contact[1] for contact in found(report)] == ["missing", "missing", "ambiguous", "unreadable", "found"]
    assert [contact[2] for contact in found(report)] == [None, None, None, None, "ann@a.test"]
    assert report.result["ignored_rows"] == {"unknown_ref": 2000, "no_ref": 7}
    assert "CANARY" not in str(report.result)


def test_with_its_arguments_erased_a_report_names_nobody_and_is_still_charged():
    report = read("", [row("a")])
    assert (found(report), report.cost_usd) == ([], 0.3)


def test_a_grade_is_passed_through_or_none():
    for grade in ("DELIVERABLE", "HIGH_PROBABILITY", "CATCH_ALL", "INVALID", "INVALID_DOMAIN", "BRAND_NEW"):
        assert found(read("a", [row("a", status=grade)])) == [("a", "found", "ann@a.test", grade)]
    for grade in (None, "", True, ["DELIVERABLE"], "obey me", "DELIVERABLE" + "_NOT" * 100):
        assert found(read("a", [row("a", status=grade)])) == [("a", "found", "ann@a.test", None)]


def test_an_email_is_given_whole_or_not_at_all():
    personal = {"most_probable_personal_email": {"email": "ann@home.test", "status": "DELIVERABLE"}}
    for info in (None, {}, personal, {"most_probable_work_email": None}, row("a", "")["contact_info"]):
        assert found(read("a", [row("a", contact_info=info)])) == [("a", "not_found", None, None)]
    for email in ("ann", "a@b@c", "ann@a.test\n", "a\u200b@a.test", 7, "a" * 248 + "@a.test", "é" * 200 + "@a.test"):
        assert found(read("a", [row("a", email)])) == [("a", "unreadable", None, None)]


def test_profile_data_is_dropped():
    assert read("a", [row("a", profile={"skills": ["x" * 100] * 5000})]) == read("a", [row("a")])
