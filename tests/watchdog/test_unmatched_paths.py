import pytest

from tests.support import SHOP, counting, minutes, send, subjects

NOTICE = "Notice: a keep or mask path of shop never matches"
TOML = f"""{SHOP}silence = false
keep = ["id", "customer", "lines.sku", "total"]
mask = ["customer", "customer.email", "lines.*.sku", "custmer"]
"""


def order(inbox, number, **fields):
    send(inbox, f"e{number}", customer={"email": "a@example.com"}, lines=[{"sku": 7}], **fields)


def test_paths_that_never_match_are_reported_once_and_masked_fields_are_not_among_them(inbox, ran):
    minutes(inbox, 1)
    for number in range(20):
        order(inbox, number)
    inbox.advance("1h")
    assert subjects(inbox) == [NOTICE]
    findings = inbox.messages[0].text.partition("\n\n")[0].splitlines()
    assert [line.partition(" matches")[0] for line in findings] == [
        'The `keep` path "total"',
        'The `mask` path "custmer"',
    ]
    order(inbox, 20)
    with counting(inbox, "watchdog") as calls:
        inbox.advance("2d")
    assert (subjects(inbox), calls["GetObject"]) == ([NOTICE], 0)


@pytest.mark.toml(SHOP + 'silence = false\nkeep = ["id", "total"]')
@pytest.mark.parametrize(("later", "expected"), [({"total": None}, []), ({}, [NOTICE])])
def test_a_quiet_source_has_a_day_for_the_field_to_come(inbox, ran, later, expected):
    order(inbox, 1)
    minutes(inbox, 1)
    inbox.advance("12h")
    order(inbox, 2, **later)
    assert subjects(inbox) == []
    inbox.advance("13h")
    assert subjects(inbox) == expected


@pytest.mark.toml(SHOP + 'silence = false\nmask = ["message.email"]')
def test_a_mask_path_into_json_in_a_string_is_not_reported(inbox, ran):
    minutes(inbox, 1)
    order(inbox, 1, message='{"email": "a@example.com"}')
    inbox.advance("2d")
    assert subjects(inbox) == []
