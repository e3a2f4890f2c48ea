from .diagnosis import diagnosis_page as diagnosis_page
from .evaluation import evaluation_page as evaluation_page
from .live import LivePage as LivePage
from .period import report_page as report_page
from .spreadsheet import report_csv as report_csv
