"""The results folder: its records, and the reading of earlier formats."""
