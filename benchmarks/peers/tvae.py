"""tvae.py REAL.csv OUT.csv COUNT: rows from SDV's TVAE, with its defaults."""

import sys

import pandas as pd
from sdv.metadata import Metadata
from sdv.single_table import TVAESynthesizer

real = {"table": pd.read_csv(sys.argv[1])}
synthesizer = TVAESynthesizer(Metadata.detect_from_dataframes(real, infer_keys=None))
synthesizer.fit(real)
synthesizer.sample(int(sys.argv[3]))["table"].to_csv(sys.argv[2], index=False)
