import pytest

from tests.service.offline.commands import run_failing_command, run_json

MIXTURE_VALUE = 0.5 * (0.5 + 0.3) + 0.5 * (0.3 + 0.1)


@pytest.mark.parametrize(
    ("table", "expected_value"),
    [
        ("ad,position_1,position_2\n007,0.5,0\n7,0.5,0.5\n#sale,,0.5\n", MIXTURE_VALUE),
        (
            "Target\n\nItem ID;Position 1;Position 2\n007;0,5;0\n7;0,5;0,5\n#sale;0;0,5\n",
            MIXTURE_VALUE,
        ),
        ("ad,position,probability\n007,1,.5\n7,1,.5\n7,2,.5\n#sale,2,.5\n", MIXTURE_VALUE),
        ("ad,position,probability\n007,0,.5\n7,0,.5\n7,1,.5\n#sale,1,.5\n", MIXTURE_VALUE),
        ("ad,size,position,probability\n007,1,1,.75\n7,2,1,.25\n#sale,2,2,.25\n", 0.475),
        ('ad,position\n"e\u0301,ß",1\n 7 ,2\n', 0.3),
        ("ad,position\n#sale,2\n007,1\n", 0.6),
        ("ad,probability\n007,0.75\n7,0.25\n", 0.45),
    ],
)
def test_target_table_gives_the_closed_form_value(table, expected_value, log_path, file_factory):
    report = run_json("evaluate", log_path, "--target", file_factory(table, "target.csv"))
    assert report["estimates"]["ips"]["value"] == pytest.approx(expected_value)
    assert report["estimates"]["snips"]["value"] == pytest.approx(expected_value)


def test_page_target_accepts_a_quoted_id_with_a_comma(log_path):
    report = run_json("evaluate", log_path, "--target", 'page:"é,ß",7')
    assert report["estimates"]["ips"]["value"] == pytest.approx(0.3)


@pytest.mark.parametrize(
    ("table", "expected_message"),
    [
        ("ad,position_1\n007,0.5\n7,0.3\n", "sum to 0.8, not 1"),
        ("ad,position_1,position_2\n007,1,0\n7,0,0.5\n", "position 2 of 2 sum to 0.5"),
        ("ad,position_1,position_2\n007,1,1\n", "twice on a page"),
        ("ad,position_1\n007,0.5\n007,0.5\n", "twice for position 1"),
        ("ad,position_1\n007,0.5\n7,half\n", "row 2 below the header, column 'position_1'"),
        ("ad,position_1\n007,0.5\n0007,0.5\n", "ad '0007', which is not in the log"),
        ("ad,position_1,position_2,position_3\n007,.5,.5,\n7,.5,.5,\n#sale,,,1\n", "of size 3"),
        ("ad,position,share\n007,1,0.5\n7,1,0.5\n", "no probability column"),
        ("ad,weight\n007,1\n", "no position"),
        ("ad,position_1\n", "has no ad with a positive probability"),
    ],
)
def test_invalid_target_table_error_states_the_reason(
    table, expected_message, log_path, file_factory
):
    assert expected_message in run_failing_command(
        "evaluate", log_path, "--target", file_factory(table, "target.csv")
    )


def test_unknown_target_error_lists_the_policies(log_path):
    assert "sortucb-plus" in run_failing_command("evaluate", log_path, "--target", "sortucb+")
