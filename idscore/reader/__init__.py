"""Joins sources, decoders and enrichers into the one reader that training and detection share."""
