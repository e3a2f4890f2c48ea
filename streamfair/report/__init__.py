"""What people look at: the live page, reports, diagnoses and evaluations."""

from streamfair.report.diagnosis import diagnosis_page
from streamfair.report.evaluation import evaluation_page
from streamfair.report.live import LivePage
from streamfair.report.period import report_page
from streamfair.report.spreadsheet import report_csv
from streamfair.results.record import report_record

__all__ = ["LivePage", "diagnosis_page", "evaluation_page", "report_csv", "report_page", "report_record"]
