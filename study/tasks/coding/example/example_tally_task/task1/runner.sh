#!/bin/bash
python -m pytest tests/test_tally.py -q
