"""To be removed."""

from streamfair.results.figures import Plain
from streamfair.results.record import make_report


def report_record(period, title):
    return Plain(make_report(period, title))
