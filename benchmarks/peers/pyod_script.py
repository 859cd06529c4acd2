"""pyod_script.py TRAINING.parquet IN.parquet OUT.parquet: a nightly job as people write it. Prints its seconds."""

import sys
import time

import pandas as pd
from pyod.models.vae import VAE

detector = VAE(epoch_num=1, verbose=0)
detector.fit(pd.read_parquet(sys.argv[1]).to_numpy())
started = time.perf_counter()
scores = detector.decision_function(pd.read_parquet(sys.argv[2]).to_numpy())
pd.DataFrame({"score": scores, "anomaly": scores > detector.threshold_}).to_parquet(sys.argv[3])
print(time.perf_counter() - started)
