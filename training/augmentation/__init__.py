"""Edits that make real images abnormal, and random changes of appearance.

Each kind of edit has several unrelated methods. Training uses those in `TRAINING_METHODS`; only evaluation
uses those in `HELD_OUT_METHODS`.
"""
