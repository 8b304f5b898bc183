"""Record schemas, column roles and conversions between Arrow and NumPy."""
