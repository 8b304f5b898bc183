"""Engines, which map a step over tasks on threads or on Spark."""
