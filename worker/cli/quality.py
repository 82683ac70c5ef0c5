"""`cavum agreement` and `cavum quality`."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from worker.cli import options
from worker.cli.options import ConfigOption, exit_with_error
from worker.cli.output import JsonOption, exit_on_request_error, open_admin_context, print_json, print_table

if TYPE_CHECKING:
    from worker.quality.agreement import AgreementReport, AgreementStatistics
    from worker.quality.filters import AgreementFilter
    from worker.quality.matching import SpreadsheetSummary
    from worker.quality.spreadsheet import Spreadsheet
    from worker.web.agreement_file import CaseImages

commands = typer.Typer()
MAX_PRINTED_PROBLEM_COUNT, PRINTED_CASE_COUNT = 10, 3


@dataclass
class AgreementOutput:
    reports: list[AgreementReport]
    spreadsheet: SpreadsheetSummary | None
    scope: str
    console_url: str = ""
    images: CaseImages = field(default_factory=dict)


@commands.command("agreement")
def report_agreement(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(exists=True, help="DICOM files or directories. Default: the database."),
    ] = None,
    spreadsheet: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="Measurements by accession number, as .xlsx or CSV."),
    ] = None,
    reference: Annotated[str | None, typer.Option(metavar="scanner|spreadsheet|reviewer")] = None,
    measurement: Annotated[str | None, typer.Option(metavar="NAME", help="Such as hc_mm.")] = None,
    since: options.SinceOption = None,
    until: options.UntilOption = None,
    model: Annotated[str | None, typer.Option(help="With PATHS: a bundle's name or directory.")] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE.html", dir_okay=False, help="Also write a report with plots.")
    ] = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Compare cavum with the scanners' reports, a spreadsheet and reviewers' corrections, by scanner."""
    from worker.quality.filters import MAX_LIMIT, AgreementFilter
    from worker.quality.spreadsheet import read_spreadsheet

    if model and not paths:
        exit_with_error("--model needs PATHS: the database holds results that are already made.")
    with exit_on_request_error(), _exit_on_file_error():
        selection = {"reference": reference, "measurement": measurement, "since": since, "until": until}
        agreement_filter = AgreementFilter.model_validate(selection | {"limit": MAX_LIMIT})
        parsed_spreadsheet = read_spreadsheet(spreadsheet.read_bytes()) if spreadsheet else None
        if paths:
            output = _compare_files(
                paths, parsed_spreadsheet, agreement_filter, model, config, needs_images=bool(out)
            )
        else:
            output = _compare_database(parsed_spreadsheet, agreement_filter, config)
        if out and output.reports:
            from worker.web.agreement_file import render_agreement_file

            # The report can contain patient details.
            with open(out, "w", encoding="utf-8", opener=partial(os.open, mode=0o600)) as file:
                file.write(render_agreement_file(**vars(output)))
    if as_json:
        print_json({"reports": output.reports, "spreadsheet": output.spreadsheet})
    else:
        _print_agreement(output)
    if not output.reports:
        exit_with_error(
            "Nothing to compare: no study has a scanner's report, a spreadsheet row or a correction.",
            1,
        )


@contextmanager
def _exit_on_file_error() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        exit_with_error(f"{error.filename}: {error.strerror}")


def _compare_database(
    spreadsheet: Spreadsheet | None, agreement_filter: AgreementFilter, config: Path | None
) -> AgreementOutput:
    """Compare the database's studies. `spreadsheet` replaces any imported one, and is not stored."""
    from worker.auth import audit
    from worker.quality import queries
    from worker.quality.agreement import Reference

    with open_admin_context(config) as (settings, database, actor):
        audit.record_access(database, actor, "viewed the agreement report")
        with database.read() as session:
            reports = queries.list_reports(session, agreement_filter)
            match = queries.match_with_database(session, spreadsheet) if spreadsheet else None
            if match:
                reports = [report for report in reports if report.reference != Reference.SPREADSHEET]
                get_identifiers = partial(queries.get_identifiers, session)
                reports += agreement_filter.build_reports(Reference.SPREADSHEET, match.pairs, get_identifiers)
    scope = f"The studies in the database{agreement_filter.describe_dates()}."
    return AgreementOutput(reports, match.summary if match else None, scope, settings.web.url)


def _compare_files(
    paths: list[Path],
    spreadsheet: Spreadsheet | None,
    agreement_filter: AgreementFilter,
    model: str | None,
    config: Path | None,
    *,
    needs_images: bool,
) -> AgreementOutput:
    from worker.cli.analyze import analyse_paths, print_skipped_files
    from worker.offline.agreement import DirectoryStudies
    from worker.quality.agreement import Reference

    with ExitStack() as exit_stack:
        outcomes, discovered_files = analyse_paths(paths, exit_stack, model=model, config=config)
        print_skipped_files(discovered_files)
        studies = DirectoryStudies(outcomes)
        match = studies.match_spreadsheet(spreadsheet) if spreadsheet else None
        pairs = {
            Reference.SCANNER: studies.list_scanner_pairs(),
            Reference.SPREADSHEET: match.pairs if match else {},
        }
        reports = [
            report
            for reference, pairs_by_name in pairs.items()
            for report in agreement_filter.build_reports(
                reference, pairs_by_name, lambda _: studies.identifiers
            )
        ]
        images = {
            (report.reference, report.measurement): studies.render_case_images(report)
            for report in reports
            if needs_images
        }
    identities = {identity for study in studies.studies for identity in study.result.models}
    models = ", ".join(sorted(f"{identity.name} {identity.version}" for identity in identities))
    scope = f"{len(outcomes):,} studies from files{agreement_filter.describe_dates()}. Model {models}."
    return AgreementOutput(reports, match.summary if match else None, scope, images=images)


def _print_agreement(output: AgreementOutput) -> None:
    from models.tasks.definitions import get_measurement
    from worker.quality.agreement import REFERENCE_LABELS

    for report in output.reports:
        definition = get_measurement(report.measurement)
        reference_label = REFERENCE_LABELS[report.reference].lower()
        typer.secho(f"{definition.label}, {definition.unit.symbol}: cavum minus {reference_label}", bold=True)
        rows = [*report.scanners, *([report.overall] if len(report.scanners) > 1 else [])]
        headings = "Scanner", "Pairs", "Not measured", "Bias", "95% CI", "Limits of agreement", ""
        print_table(headings, map(_format_statistics, rows))
        cases = [
            f"{case.accession or case.study_uid} ({case.difference:+g})"
            for case in report.worst_cases[:PRINTED_CASE_COUNT]
        ]
        typer.echo(f"Largest differences: {', '.join(cases) or 'none'}\n")
    if summary := output.spreadsheet:
        lines = [f"Spreadsheet: {summary.matched_row_count:,} of {summary.row_count:,} rows matched a study."]
        if summary.ignored_columns:
            lines.append(f"Columns not used: {', '.join(summary.ignored_columns)}")
        lines += summary.problems[:MAX_PRINTED_PROBLEM_COUNT]
        if (hidden_count := len(summary.problems) - MAX_PRINTED_PROBLEM_COUNT) > 0:
            lines.append(f"{hidden_count:,} more problems are listed by --json and --out.")
        typer.echo("\n".join(lines))


def _format_statistics(row: AgreementStatistics) -> tuple[object, ...]:
    intervals = (
        "{:+.2f} to {:+.2f}".format(*bounds) if bounds else "" for bounds in (row.bias_interval, row.limits)
    )
    bias = f"{row.bias:+.2f} ({row.bias_percent:+.1f}%)" if row.count else ""
    return row.scanner, row.count, row.unmeasured_count, bias, *intervals, "biased" if row.is_biased else ""


@commands.command("quality")
def report_quality(
    weeks: Annotated[int, typer.Option(min=1, max=520, help="How many weeks, up to the latest exam.")] = 26,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Show each scanner's quality indicators. Exits with 1 if a scanner has drifted from its own past."""
    from worker.quality.indicators import INDICATORS
    from worker.quality.trends import get_quality_report

    with options.open_database(config) as (_, database), database.read() as session:
        report = get_quality_report(session, weeks)
    notices = [notice for scanner in report.scanners for notice in scanner.notices]
    if as_json:
        print_json(report)
    elif not report.scanners:
        typer.echo("No study has a result yet.")
    else:
        rows = [("Studies", *(f"{scanner.total.study_count:,}" for scanner in report.scanners))]
        for indicator in INDICATORS:
            means = (scanner.total.means[indicator.name] for scanner in report.scanners)
            rows.append(
                (indicator.label, *("" if mean is None else indicator.format_value(mean) for mean in means))
            )
        names = (scanner.scanner for scanner in report.scanners)
        print_table((f"{report.since} to {report.until}", *names), rows)
        for scanner in (scanner for scanner in report.scanners if scanner.notices):
            lines = [*(notice.message for notice in scanner.notices), scanner.advice]
            typer.echo("\n  ".join([f"{scanner.scanner} has drifted from its own past:", *lines]))
        if not notices:
            typer.echo("No drift has been detected.")
    raise typer.Exit(bool(notices))
