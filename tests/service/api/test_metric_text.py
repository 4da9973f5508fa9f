from prometheus_client.parser import text_string_to_metric_families

from service.api.metric_text import MetricFamily


def parse_samples(family):
    [parsed] = text_string_to_metric_families(b"".join(family.encode_chunks()).decode())
    return [(sample.name, sample.labels, sample.value) for sample in parsed.samples]


def test_label_values_round_trip_across_chunks():
    names = ['quote"', "back\\slash\\n", "line\nbreak", "{0}", "é", *map(str, range(3000))]
    family = MetricFamily("gauge", "phase", "Help.", ["slot", "phase"])
    for index, name in enumerate(names):
        family.add_sample([name, "ucb"], index)
    expected = [("phase", {"slot": name, "phase": "ucb"}, i) for i, name in enumerate(names)]
    assert parse_samples(family) == expected


def test_histogram_has_buckets_count_and_sum():
    family = MetricFamily("histogram", "delay", "Help.", ["slot"])
    family.add_histogram(["home"], [("1.0", 2), ("+Inf", 3)], 4.5)
    assert parse_samples(family) == [
        ("delay_bucket", {"le": "1.0", "slot": "home"}, 2),
        ("delay_bucket", {"le": "+Inf", "slot": "home"}, 3),
        ("delay_count", {"slot": "home"}, 3),
        ("delay_sum", {"slot": "home"}, 4.5),
    ]
