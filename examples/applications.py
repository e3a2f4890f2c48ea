"""Write applications.csv, the generated loan decisions that the tutorial works with.

Women and men apply alike and repay alike. From the first of April, the lender's model marks down the women
who come through a broker.
"""

import numpy as np
import pyarrow as pa
from pyarrow import csv

N = 20_000
START = np.datetime64("2024-01-01T00:00:00")
HALF_A_YEAR = np.timedelta64(182 * 86_400, "s")

rng = np.random.default_rng(0)
decided_at = START + HALF_A_YEAR * np.arange(N) // N
sex = rng.choice(["female", "male"], N)
channel = rng.choice(["branch", "broker", "online"], N, p=[0.25, 0.45, 0.3])
region = rng.choice(["north", "south", "east", "west"], N)
income, debt, misjudged = rng.standard_normal((3, N))

merit = 0.5 + 1.6 * income - 1.2 * debt
is_marked_down = (sex == "female") & (channel == "broker") & (decided_at >= np.datetime64("2024-04-01"))
score = merit + 0.6 * misjudged - 4 * is_marked_down
columns = {
    "application_id": [f"A{number:05}" for number in range(N)],
    "decided_at": decided_at,
    "sex": sex,
    "channel": channel,
    "region": region,
    "income": np.round(np.exp(10.8 + 0.4 * income), -2),
    "debt_ratio": np.round(1 / (1 + np.exp(1 - debt / 2)), 3),
    "status": np.where(score > 0, "approved", "denied"),
    "repaid": np.where(merit + rng.logistic(size=N) > 0, "yes", "no"),
}
csv.write_csv(pa.table(columns), "applications.csv")
print(f"Wrote {N:,} decisions to applications.csv.")
