"""A site's results without images: simulated fetuses, measured with a known error."""

from datetime import date, timedelta

from pydicom.uid import generate_uid

from dicom_io.scanner_report import ObstetricData
from models.charts import DEFAULT_CHARTS
from models.findings import Findings, ModelIdentity, Outline
from tests.scanner_reports import BPD, HC
from worker.db import Study
from worker.pipeline.image_result import ImageResult, InstanceResult
from worker.pipeline.study_result import conclude_study
from worker.quality.recording import record_automatic_result

MODEL = ModelIdentity("simulated", "1", "fetal-axial", "ca-unet", True)
FIRST_EXAM_DATE = date(2026, 1, 5)
OUTLINES = tuple(Outline(name, ((0.0, 0.0), (1.0, 0.0), (0.0, 1.0))) for name in ("head", "csp"))


def simulate_result(generator, scanner, scale=1.0, has_age=True, has_report=True):
    """Return the result of a scan at 19 to 23 weeks, whose pixel spacing is wrong by the factor `scale`."""
    age_days, size_z = int(generator.integers(19 * 7, 23 * 7)), generator.normal()
    true_mm = {}
    for name in ("hc_mm", "bpd_mm", "ofd_mm"):
        mean_mm, sd_mm = DEFAULT_CHARTS[name].evaluate(age_days / 7)
        true_mm[name] = mean_mm + sd_mm * size_z
    true_mm["csp_width_mm"] = generator.normal(*DEFAULT_CHARTS["csp_width_mm"].evaluate(true_mm["bpd_mm"]))
    if generator.random() < 0.02:
        true_mm["csp_width_mm"] *= 2
    # The errors have heavy tails, as real ones do.
    measured_mm, scanner_mm = (
        {
            name: round(value * factor * (1 + 0.01 * generator.standard_t(4)), 1)
            for name, value in true_mm.items()
        }
        for factor in (scale, 1)
    )
    data = ObstetricData(
        is_report=True,
        ages=(("LMP", age_days),) if has_age else (),
        biometry={"": {HC: scanner_mm["hc_mm"], BPD: scanner_mm["bpd_mm"]}} if has_report else {},
    )
    findings = [Findings("measured", None, "trans-thalamic", True, 0.9, OUTLINES, measured_mm)]
    findings += [Findings("not-applicable", "no head")] * generator.poisson(3)
    images = [
        ImageResult(
            "1.2",
            "1.3",
            "",
            f"1.4.{index}",
            image_findings,
            MODEL,
            rows=1,
            obstetric_data=data,
            scanner=scanner,
        )
        for index, image_findings in enumerate(findings)
    ]
    return conclude_study(InstanceResult((image,)) for image in images)


def record_results(database, results, studies_per_day=8, first_index=0):
    """Store each result's study and summary, in date order. Study 1 has the accession number A1."""
    with database.write() as session:
        for index, result in enumerate(results, first_index):
            exam_date = FIRST_EXAM_DATE + timedelta(days=index // studies_per_day)
            study = Study(study_uid=generate_uid(), study_date=f"{exam_date:%Y%m%d}")
            session.add(study)
            session.flush()
            study.accession = f"A{study.id}"
            record_automatic_result(session, study, result)
