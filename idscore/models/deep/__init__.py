"""The FC, CNN and LSTM networks of the papers: trained with torch, and scored from ONNX without it."""
