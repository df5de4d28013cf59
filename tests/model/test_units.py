import pytest

from workbench.model.units import format_time, to_microseconds


@pytest.mark.parametrize("nanoseconds", [22_804.9, 22_805.1, 22_805.5, 1_234.6, 1_235.4, -22_805.1])
def test_a_time_reads_the_same_as_its_json_figure(nanoseconds):
    assert format_time(nanoseconds) == format_time(to_microseconds(nanoseconds) * 1000)
