import pytest

from models.chart_file import read_chart
from models.charts import DEFAULT_CHARTS, compute_score

CHART_TEXT = "age_weeks,mean_mm,sd_mm\n20,170.5,7\n22,195,8\n24,220,9.5\n"


@pytest.mark.parametrize(
    ("measurement", "weeks", "centiles_mm"),
    [
        ("hc_mm", 14, (87.4, 97.9, 108.4)),
        ("hc_mm", 20, (158.5, 172.5, 186.5)),
        ("hc_mm", 40, (309.6, 333.9, 358.3)),
        ("bpd_mm", 20, (44.1, 48.4, 52.8)),
        ("bpd_mm", 36, (84.7, 91.2, 97.7)),
        ("ofd_mm", 20, (55.5, 60.7, 65.9)),
        ("ofd_mm", 36, (102.5, 111.6, 120.8)),
    ],
)
def test_the_3rd_50th_and_97th_centiles_match_the_published_tables(measurement, weeks, centiles_mm):
    """Papageorghiou et al., Lancet 2014;384:869-79."""
    mean_mm, sd_mm = DEFAULT_CHARTS[measurement].evaluate(weeks)
    assert [mean_mm + z * sd_mm for z in (-1.881, 0, 1.881)] == pytest.approx(centiles_mm, abs=0.1)


def test_the_csp_chart_has_the_published_mean_and_spread():
    chart = DEFAULT_CHARTS["csp_width_mm"]
    assert chart.evaluate(40)[0] == pytest.approx(3.2, abs=0.05)
    assert chart.evaluate(53.8) == pytest.approx((4.1, 0.61), abs=0.01)


def test_a_score_has_its_centile_and_is_never_extrapolated():
    chart = DEFAULT_CHARTS["hc_mm"]
    score = compute_score(chart, 20, 158.5)
    assert (score.z, round(score.centile), score.chart) == (-1.9, 3, "INTERGROWTH-21st")
    assert [compute_score(chart, weeks, 100) for weeks in (13.9, 40.1, None)] == [None] * 3
    assert compute_score(DEFAULT_CHARTS["csp_width_mm"], 89, 6) is None


@pytest.mark.parametrize(
    "data",
    [
        CHART_TEXT.encode(),
        CHART_TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        CHART_TEXT.replace(",", "\t").encode("utf-16"),
        CHART_TEXT.replace(",", ";").replace(".", ",").encode(),
        b"\nSD (mm), Age weeks ,Mean mm,note\n9.5,24,220,\n7,20,170.5,x\n\n8, 22 ,195\n,,,\n",
    ],
)
def test_a_sites_chart_is_read_as_a_spreadsheet_saves_it_and_interpolated(data, tmp_path):
    (path := tmp_path / "hc.csv").write_bytes(data)
    chart = read_chart(path, "Local", "hc_mm")
    assert [chart.evaluate(weeks) for weeks in (20, 23, 24)] == [(170.5, 7), (207.5, 8.75), (220, 9.5)]
    assert compute_score(chart, 24.1, 220) is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "must name age_weeks"),
        (CHART_TEXT.replace("age_weeks", "bpd_mm"), "must name age_weeks"),
        (CHART_TEXT.replace("195", "n/a"), "line 3: mean_mm must be a number"),
        (CHART_TEXT.replace("170.5", "170,5"), "line 2 has more cells"),
        (CHART_TEXT.replace("22,", "154,"), "line 3: age_weeks must be from 4 to 45, not 154"),
        (CHART_TEXT.replace(",8", ",0"), "line 3: sd_mm must be above 0"),
        (CHART_TEXT.replace("22,", "20,"), "two different rows have age_weeks 20"),
        (CHART_TEXT.replace("195,8", "19.5,0.8"), "is 19.5, but hc_mm is about 196"),
        ("age_weeks,mean_mm,sd_mm\n20,170,7\n", "at least two rows"),
    ],
)
def test_an_unusable_chart_is_refused_with_its_cause(text, message, tmp_path):
    (path := tmp_path / "hc.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        read_chart(path, "Local", "hc_mm")
