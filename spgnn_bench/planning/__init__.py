"""From studies and options to the stages that they stand for. Nothing is written."""
