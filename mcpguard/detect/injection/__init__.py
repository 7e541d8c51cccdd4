"""Finds instructions aimed at the model, by scoring each sentence with a small linear model.

`anchors` says where a result is worth reading, `features` turns a sentence into the model's input, and `detector`
scores it. `weights.tsv` is written by `training/injection/fit.py`, never by hand. The package reads only its own data
files, and knows nothing of messages or policies.
"""
