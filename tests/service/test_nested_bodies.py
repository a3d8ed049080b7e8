import pytest


@pytest.mark.parametrize("depth", [800, 3000])
@pytest.mark.parametrize("around", ["%s", '{"note": %s}'])
def test_deeply_nested_json_is_refused(connect, stored, depth, around):
    client = connect()
    case = client.get("/page/setup").json()["reading"]["cases"][0]["id"]
    body, headers = around % ("[" * depth + "]" * depth), {"Content-Type": "application/json"}
    answer = client.post(f"/page/cases/{case}", content=body, headers=headers)
    assert answer.status_code in (400, 422) and answer.json()["detail"] and not stored()
