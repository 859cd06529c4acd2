"""arf.py REAL.csv OUT.csv COUNT: rows from arfpy's adversarial random forest, with its defaults."""

import sys

import numpy as np
import pandas as pd
from arfpy.arf import arf

np.random.seed(0)
real = pd.read_csv(sys.argv[1])
# It takes no gaps and does not round, so gaps become categories, and numbers get the data's precision back.
numbers = list(real.select_dtypes("number"))
gaps = {f"{name} is missing": real[name].isna().astype(str) for name in numbers if real[name].isna().any()}
whole = real.fillna(real[numbers].median()).fillna("(missing)").assign(**gaps)
forest = arf(whole.astype({name: "category" for name in whole if name not in numbers}), verbose=False)
forest.forde()
drawn = forest.forge(int(sys.argv[3])).astype(object).replace("(missing)", np.nan)
for name in numbers:
    present = real[name].dropna()
    decimals = next((digits for digits in range(7) if (present.round(digits) == present).all()), 15)
    drawn[name] = drawn[name].astype(float).clip(present.min(), present.max()).round(decimals)
    if f"{name} is missing" in gaps:
        drawn.loc[drawn[f"{name} is missing"] == "True", name] = np.nan
drawn[real.columns].to_csv(sys.argv[2], index=False)
